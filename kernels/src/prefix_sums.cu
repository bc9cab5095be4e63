// Writes the sum of the counts before each, and then that of all. The grid covers one place more than there are counts.
#include "block/runs.cuh"
#include "common/aggregate.cuh"
#include "device/look_back.cuh"

template <class Sum, u32 THREADS, u32 ITEMS>
__global__ __launch_bounds__(THREADS) void prefix_sums(const u32* counts, u64 length, TileStatus<Sum>* statuses,
                                                       Sum* sums) {
  // A warp has one stretch of the tile, and neighbouring lanes have neighbouring counts.
  const u64 first = (u64(blockIdx.x) * THREADS + warp_id() * LANES) * ITEMS + lane_id();
  u32 own[ITEMS];
  Sum own_total = 0, in_tile;
#pragma unroll
  for (u32 i = 0; i < ITEMS; ++i) own_total += own[i] = first + i * LANES < length ? counts[first + i * LANES] : 0;
  Sum before = from_lane(block_exclusive_scan<WrappingSum<Sum>, THREADS>(own_total, in_tile), 0);
  before += look_back<WrappingSum<Sum>>(statuses, in_tile).total_before();
#pragma unroll
  for (u32 i = 0; i < ITEMS; ++i) {
    const Sum through = before + warp_inclusive_scan<WrappingSum<Sum>>(Sum(own[i]));
    if (first + i * LANES <= length) sums[first + i * LANES] = through - own[i];
    before = from_lane(through, LANES - 1);
  }
}
