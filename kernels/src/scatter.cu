// One radix pass. A block orders its tile by digit in shared memory, and writes each digit's rows
// as one run.
//
// Order within a partition is free, so a tile claims its runs with one atomic for each digit and
// waits for no other tile.
#include "block/scan.cuh"
#include "block/tile.cuh"
#include "common/radix.cuh"
#include "common/rows.cuh"

// The fanout is at most THREADS * DIGITS. Shared memory holds a tile and 8 bytes for each of those.
template <class Row, template <class> class From, template <class> class To, u32 THREADS, u32 ITEMS, u32 DIGITS, u32 BLOCKS>
__global__ __launch_bounds__(THREADS, BLOCKS) void scatter(From<Row> input, To<Row> output, Segments segments,
                                                           Radix radix, u32* bounds) {
  constexpr u32 TILE = THREADS * ITEMS;
  extern __shared__ uint4 memory[];
  Row* ordered = reinterpret_cast<Row*>(memory);
  u32* starts = reinterpret_cast<u32*>(ordered + TILE);  // First the counts, and last the ends.
  u32* moves = starts + THREADS * DIGITS;                           // From a place in `ordered` to one in the output.

  const Tile tile = find_tile(segments, TILE);
  const auto for_each_item = [&](auto visit) {
    if (tile.length == TILE) {
#pragma unroll
      for (u32 i = 0; i < ITEMS; ++i) visit(i, i * THREADS + threadIdx.x);
    } else {
#pragma unroll
      for (u32 i = 0; i < ITEMS; ++i)
        if (i * THREADS + threadIdx.x < tile.length) visit(i, i * THREADS + threadIdx.x);
    }
  };

  Row rows[ITEMS];
  for_each_item([&](u32 i, u32) { rows[i] = input.load(u64(tile.begin + threadIdx.x) + i * THREADS); });
  const u32 first_digit = threadIdx.x * DIGITS;
  for (u32 d = 0; d < DIGITS; ++d) starts[first_digit + d] = 0;
  __syncthreads();

  // Counting now and ranking later takes two atomics for each row, but holds no ranks in registers.
  for_each_item([&](u32 i, u32) { atomicAdd(&starts[radix.digit(rows[i].key())], 1); });
  __syncthreads();

  u32* cursors = bounds + 1 + tile.segment * radix.fanout();
  u32 counts[DIGITS], claimed[DIGITS], sum = 0;
  for (u32 d = 0; d < DIGITS; ++d) {
    sum += counts[d] = starts[first_digit + d];
    claimed[d] = counts[d] > 0 ? atomicAdd(&cursors[first_digit + d], counts[d]) : 0;
  }
  const u32 first_start = block_exclusive_sum(sum).before;
  for (u32 d = 0, start = first_start; d < DIGITS; start += counts[d++]) starts[first_digit + d] = start;
  __syncthreads();

  for_each_item([&](u32 i, u32) { ordered[atomicAdd(&starts[radix.digit(rows[i].key())], 1)] = rows[i]; });
  // The claims are first used here, so that the reordering hides their latency.
  for (u32 d = 0, start = first_start; d < DIGITS; start += counts[d++]) moves[first_digit + d] = claimed[d] - start;
  const bool is_lopsided = __syncthreads_or(sum > TILE / 16);

  // A store that covers part of a memory sector is slow. So a warp takes a whole run, and starts
  // its stores on sector boundaries, unless the runs are too short or too unequal to keep warps busy.
  if (is_lopsided || tile.length < radix.fanout() * LANES / 2) {
    for_each_item([&](u32, u32 place) {
      const Row row = ordered[place];
      output.store(place + moves[radix.digit(row.key())], row);
    });
    return;
  }
  constexpr u32 SECTOR_ROWS = 8;
  for (u32 digit = warp_id(); digit < radix.fanout(); digit += THREADS / LANES) {
    const int begin = digit > 0 ? starts[digit - 1] : 0, end = starts[digit];
    const u32 move = moves[digit];
    for (int place = begin - (begin + move) % SECTOR_ROWS + lane_id(); place < end; place += LANES)
      if (place >= begin) output.store(place + move, ordered[place]);
  }
}
