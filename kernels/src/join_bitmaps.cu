// Joins pairs of partitions of 32-bit keys: counts the matches, and sums the probe side's payload over them.
//
// The hash is a bijection, so the bits of it that a partition leaves open name a key exactly. A bitmap
// of those holds each key's first copy, and a small table counts the others.
#include "block/count_table.cuh"
#include "block/items.cuh"
#include "block/tiled_rows.cuh"
#include "common/radix.cuh"
#include "common/rows.cuh"
#include "warp/search.cuh"
#include "warp/totals.cuh"

// Mirrored by `TABLE_BYTES` in operators/src/join/totals/bitmaps/gpu.rs.
template <u32 PARTITION_BITS, u32 THREADS>
class KeyCounts {
  using Repeats = CountTable<u32, 12>;
  static constexpr u32 WORDS = 1u << (32 - PARTITION_BITS - 5);

 public:
  struct Memory {
    u32 bitmap[WORDS];
    u32 repeats[2 * Repeats::SLOTS];
    u32 repeated_keys;
  };

  __device__ explicit KeyCounts(Memory& memory) : memory_(memory), repeats_(memory.repeats, PARTITION_BITS) {}

  __device__ void clear_for(u32 partition) {
    __syncthreads();
    Items<THREADS, WORDS / 4 / THREADS>::striped(
        WORDS / 4, [&](u32, u32 place) { reinterpret_cast<uint4*>(memory_.bitmap)[place] = {}; });
    if (threadIdx.x == 0) memory_.repeated_keys = 0;
    repeats_.clear_for(partition);
  }

  // False if there is no room.
  __device__ bool insert(u32 hash) {
    if (~atomicOr(&word(hash), 1u << hash % 32) >> hash % 32 & 1) return true;
    // Every thread may be about to add a key.
    if (atomicAdd(&memory_.repeated_keys, 0) + THREADS > Repeats::CAPACITY) return false;
    if (repeats_.insert(hash)) atomicAdd(&memory_.repeated_keys, 1);
    return true;
  }

  __device__ void seal() {
    repeats_.seal();
    has_repeats_ = memory_.repeated_keys > 0;
  }

  __device__ u32 count(u32 hash) const {
    const u32 is_present = word(hash) >> hash % 32 & 1;
    return has_repeats_ && is_present ? 1 + repeats_.count(hash) : is_present;
  }

 private:
  __device__ u32& word(u32 hash) const { return memory_.bitmap[hash / 32 % WORDS]; }

  Memory& memory_;
  Repeats repeats_;
  bool has_repeats_ = false;
};

// Neighbouring partitions share memory sectors, so they go to neighbouring blocks, which run at the same
// time. The grid has a block for each partition, and one more for every `block_rows` of its rows. It gives
// up if a partition has more than `flood_rows` on both sides.
template <class Build, class Probe, u32 PARTITION_BITS, u32 THREADS, u32 ITEMS>
__global__ __launch_bounds__(THREADS, 1) void join_bitmaps(const __grid_constant__ TiledRows<Build> build,
                                                           const __grid_constant__ TiledRows<Probe> probe, Radix radix,
                                                           u32 block_rows, u32 flood_rows, u64 sign, Totals* totals) {
  const auto first_block = [&](u32 partition) {
    return partition + (build.bounds[partition] + probe.bounds[partition]) / block_rows;
  };
  const u32 partition =
      warp_partition_point(radix.fanout() - 1, [&](u32 before) { return first_block(before + 1) <= blockIdx.x; });
  const u32 build_rows = build.length(partition), probe_rows = probe.length(partition);
  // Every part reads all of the shorter side, so parts smaller than that would gain little.
  const Part part{blockIdx.x - first_block(partition),
                  1 + max(build_rows, probe_rows) / max(block_rows, min(build_rows, probe_rows))};
  if (min(build_rows, probe_rows) > flood_rows) return void(totals->is_abandoned = 1);
  if (part.index >= part.count || build_rows == 0 || probe_rows == 0) return;

  using Counts = KeyCounts<PARTITION_BITS, THREADS>;
  Counts counts(dynamic_shared<typename Counts::Memory>());
  ThreadTotals mine;
  // Matches add up over the parts of either side, so the longer side is the one to split.
  RunReader<Build, THREADS> builds(build, partition, build_rows > probe_rows ? part : Part{});
  Build rows[ITEMS];
  u32 waiting = 0;
  // For the same reason, a table that fills can be probed and emptied.
  do {
    RunReader<Probe, THREADS> probes(probe, partition, build_rows > probe_rows ? Part{} : part);
    counts.clear_for(partition);
    for (bool has_rows = __any_sync(ALL_LANES, waiting) || builds.read(rows, waiting); has_rows;
         has_rows = !__any_sync(ALL_LANES, waiting) && builds.read(rows, waiting)) {
#pragma unroll
      for (u32 i = 0; i < ITEMS; ++i)
        if (waiting >> i & 1 && counts.insert(radix.hash(rows[i].key()))) waiting ^= 1u << i;
    }
    counts.seal();
    Probe probing[ITEMS];
    for (u32 loaded; probes.read(probing, loaded);) {
#pragma unroll
      for (u32 i = 0; i < ITEMS; ++i)
        if (loaded >> i & 1) mine.add(probing[i], counts.count(radix.hash(probing[i].key())), sign);
    }
  } while (__syncthreads_or(waiting));
  mine.publish(totals);
}
