// Adds the number of rows with each digit, in each segment, to `counts[segment][digit]`.
#include "block/tile.cuh"
#include "common/radix.cuh"
#include "common/rows.cuh"

// Needs 4 bytes of shared memory for each digit.
template <class Digits, class Row, template <class> class Layout, u32 THREADS>
__global__ __launch_bounds__(THREADS) void histogram(Layout<Row> input, Segments segments, u32 tile_rows, Digits radix,
                                                     u32* counts) {
  // A large histogram leaves room for one block, which alone must keep the memory busy.
  constexpr u32 ITEMS = 16;
  extern __shared__ u32 local[];

  const SegmentTile tile = find_tile(segments, tile_rows);
  for (u32 digit = threadIdx.x; digit < radix.fanout(); digit += THREADS) local[digit] = 0;
  __syncthreads();

  u32 index = threadIdx.x;
  for (; index + (ITEMS - 1) * THREADS < tile.length; index += ITEMS * THREADS) {
    typename Row::Key keys[ITEMS];
#pragma unroll
    for (u32 i = 0; i < ITEMS; ++i) keys[i] = input.key(u64(tile.begin + index) + i * THREADS);
#pragma unroll
    for (u32 i = 0; i < ITEMS; ++i) atomicAdd(&local[radix.digit(keys[i])], 1);
  }
  for (; index < tile.length; index += THREADS) atomicAdd(&local[radix.digit(input.key(tile.begin + index))], 1);
  __syncthreads();

  for (u32 digit = threadIdx.x; digit < radix.fanout(); digit += THREADS)
    if (local[digit] > 0) atomicAdd(&counts[tile.segment * radix.fanout() + digit], local[digit]);
}
