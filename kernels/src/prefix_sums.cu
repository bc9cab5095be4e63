// Writes the sum of the counts before each, and then that of all. The grid covers one place more than there are counts.
#include "block/runs.cuh"
#include "common/aggregate.cuh"
#include "device/look_back.cuh"

template <class Sum, u32 THREADS, u32 ITEMS>
__global__ __launch_bounds__(THREADS) void prefix_sums(const u32* counts, u64 length, TileStatus<Sum>* statuses,
                                                       Sum* sums) {
  const u64 first = (u64(blockIdx.x) * THREADS + threadIdx.x) * ITEMS;
  u32 own[ITEMS];
  Sum own_total = 0, in_tile;
#pragma unroll
  for (u32 i = 0; i < ITEMS; ++i) own_total += own[i] = first + i < length ? counts[first + i] : 0;
  Sum sum = block_exclusive_scan<WrappingSum<Sum>, THREADS>(own_total, in_tile);
  sum += look_back<WrappingSum<Sum>>(statuses, in_tile).total_before();
#pragma unroll
  for (u32 i = 0; i < ITEMS; sum += own[i++])
    if (first + i <= length) sums[first + i] = sum;
}
