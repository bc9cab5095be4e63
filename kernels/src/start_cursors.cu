// Sets the cursors of a pass whose partitions each span 2^group_bits of the `length` counts.
//
// `bounds[p + 1]` is partition p's cursor. It starts where p starts, so the pass leaves it where
// p ends, and the array is then the bounds of the partitions.
#include "block/scan.cuh"

// Each of a few blocks adds up all counts before its own, which is quicker than waiting for others.
template <u32 THREADS>
__global__ __launch_bounds__(THREADS) void start_cursors(const u32* counts, u32 length, u32 group_bits, u32* bounds) {
  const u32 span = div_ceil(length, gridDim.x), begin = min(length, blockIdx.x * span), end = min(length, begin + span);
  u32 earlier = 0;
#pragma unroll 16
  for (u32 index = threadIdx.x; index < begin; index += THREADS) earlier += counts[index];
  u32 carry = block_exclusive_sum(earlier).total;

  for (u32 round = begin; round < end; round += THREADS) {
    __syncthreads();
    const u32 index = round + threadIdx.x;
    const Prefix prefix = block_exclusive_sum(index < end ? counts[index] : 0);
    if (index < end && index % (1u << group_bits) == 0) bounds[(index >> group_bits) + 1] = carry + prefix.before;
    carry += prefix.total;
  }
  if (blockIdx.x == 0 && threadIdx.x == 0) bounds[0] = 0;
}
