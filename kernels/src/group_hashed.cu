// A pipeline whose rows go to any number of groups. See operators/src/group/hashed.rs for how it adapts.
#include "block/group_table.cuh"
#include "block/items.cuh"
#include "block/scan.cuh"
#include "common/records.cuh"
#include "device/pipeline.cuh"
#include "user.cuh"

// These mirror operators/src/group/hashed.rs and sketch.rs.
constexpr u32 MISSES_PER_HIT = 2, ROWS_PER_GROUP = 4, BYPASSED_PER_GROUP = 128, SKETCH_BITS = 10;

template <class Format>
struct Page {
  Format records;
  u64 room;  // Records past it are counted, and not written.
};

// Each block has one stretch of the rows, so that a run of equal keys meets few tables.
template <class Pipeline, u32 KEYS, class Folds, class RowFormat, class StateFormat, u32 THREADS, u32 BLOCKS>
__global__ __launch_bounds__(THREADS, BLOCKS) void group_hashed(const __grid_constant__ Arguments arguments, u32 rows,
                                                                u64* summary, u64 seed, u32 room,
                                                                Page<RowFormat> missed, Page<StateFormat> states,
                                                                u32* worker_sketch) {
  constexpr u32 ITEMS = Pipeline::ITEMS, TILE = THREADS * ITEMS, SKETCH = 1 << SKETCH_BITS;
  u32* const sketch = &dynamic_shared<u32>();
  for (u32 i = threadIdx.x; i < SKETCH; i += THREADS) sketch[i] = 0;
  const auto count = [&](u64 hash) {
    const u32 rank = __clzll(hash) + 1;
    if (rank > *static_cast<volatile u32*>(sketch + hash % SKETCH)) atomicMax(sketch + hash % SKETCH, rank);
  };
  GroupTable<KEYS, Folds> table(reinterpret_cast<u64*>(sketch + SKETCH), room);
  const auto flush = [&] {
    table.list(summary + 2, [&](u64 place, const u64* words) {
      const u64 hash = hash_words<KEYS>(words, seed);
      count(hash);
      if (place < states.room) states.records.store(place, words, hash);
    });
  };
  table.clear();

  const u32 span = div_ceil(div_ceil(rows, TILE), gridDim.x) * TILE, end = min(rows, (blockIdx.x + 1) * span);
  // The rows that the table has taken since it was last empty, and those that are still to bypass it.
  int taken = 0, to_bypass = 0;
  for (u32 start = blockIdx.x * span; start < end; start += TILE) {
    const Passed<Pipeline> tile(arguments, start, end, summary);
    u64 hashes[ITEMS];
    u32 misses = 0, hits = 0;
    EACH {
      hashes[i] = hash_words<KEYS>(tile.words[i], seed);
      const bool is_hit = to_bypass <= 0 && table.add(tile.words[i], hashes[i], tile.is_alive[i]);
      hits += is_hit;
      misses |= u32(tile.is_alive[i] && !is_hit) << i;
    }
    const Prefix prefix = block_exclusive_sum(hits << 16 | __popc(misses));
    const int tile_hits = prefix.total >> 16, tile_misses = prefix.total & 0xffff;
    __shared__ u64 first_missed;
    if (threadIdx.x == 0 && tile_misses > 0) first_missed = atomicAdd(summary + 1, u64(tile_misses));
    __syncthreads();
    taken += tile_hits;
    if (tile_misses == 0) continue;

    const u64 first = first_missed + (from_lane(prefix.before, 0) & 0xffff);
    compact<ITEMS>(misses, [&](u32 i, u32 place) {
      count(hashes[i]);
      if (first + place < missed.room) missed.records.store(first + place, tile.words[i], hashes[i]);
    });
    if (to_bypass > 0) {
      to_bypass -= tile_misses;
    } else if (tile_misses > MISSES_PER_HIT * tile_hits) {
      const u32 groups = table.groups();
      to_bypass = taken < ROWS_PER_GROUP * groups ? BYPASSED_PER_GROUP * groups : 0;
      taken = 0;
      flush();
      table.clear();
    }
  }
  flush();
  for (u32 i = threadIdx.x; i < SKETCH; i += THREADS)
    if (sketch[i] > worker_sketch[i]) atomicMax(worker_sketch + i, sketch[i]);
}
