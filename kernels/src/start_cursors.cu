// Sets the cursors of a pass whose partitions each span 2^group_bits of the `length` counts.
//
// `bounds[p + 1]` is partition p's cursor. It starts where p starts, so the pass leaves it where
// p ends, and the array is then the bounds of the partitions.
#include "block/scan.cuh"

// One block.
template <u32 THREADS>
__global__ __launch_bounds__(THREADS) void start_cursors(const u32* counts, u32 length, u32 group_bits, u32* bounds) {
  constexpr u32 ITEMS = 8;
  if (threadIdx.x == 0) bounds[0] = 0;
  u32 carry = 0;
  for (u32 round = 0; round < length; round += THREADS * ITEMS) {
    const u32 first = round + threadIdx.x * ITEMS;
    u32 mine[ITEMS], sum = 0;
    for (u32 i = 0; i < ITEMS; ++i) sum += mine[i] = first + i < length ? counts[first + i] : 0;

    const Prefix prefix = block_exclusive_sum(sum);
    u32 start = carry + prefix.before;
    for (u32 i = 0; i < ITEMS; start += mine[i++])
      if (first + i < length && (first + i) % (1u << group_bits) == 0) bounds[((first + i) >> group_bits) + 1] = start;
    carry += prefix.total;
    __syncthreads();
  }
}
