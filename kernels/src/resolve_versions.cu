// Gives operations that are sorted by record their versions, and scatters those back into serial order,
// or for a large plan into its windows.
//
// A write takes a slot if the next write is to the same record. So the nearest write on each side, and
// the number of slots so far, settle every operation.
#include "block/items.cuh"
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

// Mirrors `Summary` in operators/src/versions/phase.rs.
struct Summary {
  u32 slots;
  u32 has_faults;
};

// Claims a place for each of a tile's operations in the window of its position.
template <class Tile>
__device__ void claim_places(Windows windows, const Marked (&marked)[Tile::ITEMS], u32 length, u32 (&places)[Tile::ITEMS]) {
  u32* counts = &dynamic_shared<u32>();
  for (u32 window = threadIdx.x; window < Windows::MOST; window += Tile::THREADS) counts[window] = 0;
  __syncthreads();
  Tile::blocked(length, [&](u32 i, u32) { places[i] = atomicAdd(&counts[marked[i].position() >> windows.bits], 1); });
  __syncthreads();
  for (u32 window = threadIdx.x; window < Windows::MOST; window += Tile::THREADS)
    if (counts[window] > 0) counts[window] = (window << windows.bits) + atomicAdd(&windows.filled[window], counts[window]);
  __syncthreads();
  Tile::blocked(length, [&](u32 i, u32) { places[i] += counts[marked[i].position() >> windows.bits]; });
}

// `next_writes` has an entry for each warp's rows.
template <class Record, bool HAS_WINDOWS, u32 THREADS, u32 ITEMS, u32 BLOCKS>
__global__ __launch_bounds__(THREADS, BLOCKS) void resolve_versions(const Record* sorted_records, const Marked* sorted, u32 rows,
                                                                    const u32* next_writes, TileStatus<Writes>* statuses,
                                                                    const u32* has_faults, Windows windows, Versions* plan,
                                                                    Summary* summary) {
  using Tile = Items<THREADS, ITEMS>;
  const u32 begin = blockIdx.x * Tile::TILE, length = Tile::length(begin, rows), mine = begin + threadIdx.x * ITEMS;
  Record records[ITEMS] = {};
  Marked marked[ITEMS] = {};
  Tile::blocked(length, [&](u32 i, u32 place) { records[i] = sorted_records[begin + place], marked[i] = sorted[begin + place]; });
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
  const Writes in_tiles_before = look_back<Writes>(statuses, in_tile), before = Writes::combine(in_tiles_before, in_threads_before);
  if (blockIdx.x + 1 == gridDim.x && threadIdx.x == 0) *summary = {in_tiles_before.slots + in_tile.slots, *has_faults};

  u32 places[ITEMS];
  if constexpr (HAS_WINDOWS) claim_places<Tile>(windows, marked, length, places);
  is_met = before.end > 0;
  written = is_met ? sorted_records[before.end - 1] : 0;
  int slots = before.slots;
  Tile::blocked(length, [&](u32 i, u32) {
    const bool is_write = marked[i].is_write(), is_replaced = replaced >> i & 1;
    const int source = !is_met || written != records[i] ? PREVIOUS : is_write || is_replaced ? slots - 1 : FINAL;
    const int version = !is_write ? source : is_replaced ? slots++ : FINAL;
    if constexpr (HAS_WINDOWS) windows.positions[places[i]] = marked[i].position(), windows.versions[places[i]] = {source, version};
    else plan[marked[i].position()] = {source, version};
    if (is_write) is_met = true, written = records[i];
  });
}
