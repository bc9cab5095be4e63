// Finds where each tile of hits starts in the result, and the last one ends. A warp takes a tile.
#include "block/hits.cuh"
#include "block/runs.cuh"
#include "common/aggregate.cuh"
#include "device/look_back.cuh"

template <u32 THREADS>
__global__ __launch_bounds__(THREADS) void tally_hits(Hits<Row<u32, NoPayload>, u64> hits, Length length,
                                                      TileStatus<u64>* statuses, u64* starts) {
  // After an overflow some hits are unwritten, and none is used.
  const u32 rows = hits.summary && hits.summary->overflows ? 0 : length.get();
  const u32 tile = blockIdx.x * (THREADS / LANES) + warp_id(), end = min(rows, (tile + 1) * HIT_TILE);
  u64 copies = 0, in_block;
#pragma unroll 16
  for (u32 row = tile * HIT_TILE + lane_id(); row < end; row += LANES) copies += hits.copies(row);
  const u64 before_thread = block_exclusive_scan<WrappingSum<u64>, THREADS>(copies, in_block);
  const u64 before_block = look_back<WrappingSum<u64>>(statuses, in_block).total_before();
  if (lane_id() == 0 && tile <= div_ceil(length.capacity, HIT_TILE)) starts[tile] = before_block + before_thread;
}
