// Gives operations that are sorted by record their versions, and scatters those back into serial order,
// or into windows of the plan that place_versions.cu then puts in order.
//
// A write takes a slot if the next write is to the same record. So the nearest write on each side, and
// the number of slots so far, settle every operation.
#include "block/items.cuh"
#include "block/regroup.cuh"
#include "block/runs.cuh"
#include "common/versions.cuh"
#include "device/look_back.cuh"

struct Writes {
  using Value = Writes;
  u32 end;  // One past the last write's position, or 0.
  u32 slots;

  __device__ static Writes identity() { return {}; }
  __device__ static Writes combine(Writes a, Writes b) { return {max(a.end, b.end), a.slots + b.slots}; }
};

// Mirrors `Summary` in operators/src/transactions/versions/phase.rs.
struct Summary {
  u32 slots;
  u32 has_faults;
};

// `next_writes` has an entry for each warp's rows. A window is 2^WINDOW_BITS positions, and `filled` counts
// what each has got. Every position occurs once, so a window starts where its positions do.
template <class Record, u32 WINDOW_BITS, u32 WINDOWS_PER_THREAD, u32 THREADS, u32 ITEMS, u32 BLOCKS>
__global__ __launch_bounds__(THREADS, BLOCKS) void resolve_versions(const Record* sorted_records, const Marked* sorted,
                                                                    u32 rows, const u32* next_writes,
                                                                    TileStatus<Writes>* statuses, const u32* has_faults,
                                                                    u32* filled, Versions* plan, Summary* summary) {
  using Tile = Items<THREADS, ITEMS>;
  const u32 begin = blockIdx.x * Tile::TILE, length = Tile::length(begin, rows), mine = begin + threadIdx.x * ITEMS;
  Record records[ITEMS] = {};
  Marked marked[ITEMS] = {};
  Tile::blocked(length, [&](u32 i, u32 place) { records[i] = sorted_records[begin + place]; });
  Tile::blocked(length, [&](u32 i, u32 place) { marked[i] = sorted[begin + place]; });
  u32 writes = 0;
#pragma unroll
  for (u32 i = 0; i < ITEMS; ++i) writes |= u32(marked[i].is_write()) << i;

  const u32 later_lanes = __ballot_sync(ALL_LANES, writes != 0) & ~lanes_before() << 1;
  const u32 in_warp = from_lane(mine + __ffs(writes) - 1, __ffs(later_lanes) - 1);
  const u32 next = later_lanes ? in_warp : mine < rows ? next_writes[mine / (LANES * ITEMS)] : rows;
  bool is_met = next < rows;
  Record written = is_met ? sorted_records[next] : 0;
  u32 replaced = 0;  // The operations whose record is written later.
#pragma unroll
  for (int i = ITEMS - 1; i >= 0; --i) {
    replaced |= u32(is_met && written == records[i]) << i;
    if (marked[i].is_write()) is_met = true, written = records[i];
  }

  Writes in_tile;
  const Writes own{writes ? mine + 32 - __clz(writes) : 0, u32(__popc(writes & replaced))};
  const Writes in_threads_before = block_exclusive_scan<Writes, THREADS>(own, in_tile);
  const Writes in_tiles_before = look_back<Writes>(statuses, in_tile).total_before();
  const Writes before = Writes::combine(in_tiles_before, in_threads_before);
  if (blockIdx.x + 1 == gridDim.x && threadIdx.x == 0) *summary = {in_tiles_before.slots + in_tile.slots, *has_faults};

  const auto resolve = [&](auto put) {
    bool is_met = before.end > 0;
    Record written = is_met ? sorted_records[before.end - 1] : 0;
    int slots = before.slots;
    Tile::blocked(length, [&](u32 i, u32) {
      const bool is_write = marked[i].is_write(), is_replaced = replaced >> i & 1;
      const u32 flags = is_write * Resolved::WRITES | (is_met && written == records[i]) * Resolved::HAS_EARLIER_WRITE |
                        is_replaced * Resolved::HAS_LATER_WRITE;
      put(marked[i].position(), Resolved{slots, marked[i].position() << Resolved::FLAG_BITS | flags});
      if (is_write) is_met = true, written = records[i], slots += is_replaced;
    });
  };

  if constexpr (WINDOWS_PER_THREAD == 0) {
    resolve([&](u32 position, Resolved resolved) { plan[position] = resolved.versions(); });
  } else {
    Resolved* ordered = &dynamic_shared<Resolved>();
    Regrouping<THREADS, WINDOWS_PER_THREAD> runs(reinterpret_cast<u32*>(ordered + Tile::TILE));
    Tile::blocked(length, [&](u32 i, u32) { runs.count(marked[i].position() >> WINDOW_BITS); });
    runs.claim([&](u32 window, u32 count) { return (window << WINDOW_BITS) + atomicAdd(&filled[window], count); });
    resolve([&](u32 position, Resolved resolved) { ordered[runs.place(position >> WINDOW_BITS)] = resolved; });
    runs.set_moves();
    __syncthreads();
    Tile::striped(length, [&](u32, u32 place) {
      const Resolved resolved = ordered[place];
      reinterpret_cast<Resolved*>(plan)[place + runs.moves[resolved.position() >> WINDOW_BITS]] = resolved;
    });
  }
}
