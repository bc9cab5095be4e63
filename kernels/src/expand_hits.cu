// Writes a window of a join's rows from its hits.
//
// The window is cut at every multiple of `block_rows` and wherever a tile of hits ends, and a block
// takes one such piece. So the blocks have like work, however the rows are spread over the hits.
#include "block/hits.cuh"
#include "block/runs.cuh"
#include "common/aggregate.cuh"
#include "warp/search.cuh"

// The window starts at row `first` and has the output's capacity. Spans lead into `spanned`, or
// without it give positions. The count gets the rows of all tiles, whether or not they fit.
template <class Probe, class Value, class Spanned, u32 THREADS>
__global__ __launch_bounds__(THREADS) void expand_hits(Hits<Probe, Value> hits, Length length, const u64* starts,
                                                       u64 first, u32 block_rows, const Spanned* spanned,
                                                       Columns<Probe> rows, Spanned* values, Length output) {
  constexpr u32 ITEMS = HIT_TILE / THREADS;
  const u32 tiles = div_ceil(length.capacity, HIT_TILE);
  if (output.count && blockIdx.x + threadIdx.x == 0) *output.count = min(starts[tiles], u64(~0u));
  const auto start_of = [&](u32 tile) { return u32(min(max(starts[tile], first) - first, output.capacity)); };
  const u32 reached =
      warp_partition_point(tiles, [&](u32 tile) { return start_of(tile) / block_rows + tile <= blockIdx.x; });
  if (reached == 0) return;
  const u32 tile = reached - 1, piece = blockIdx.x - tile;
  const u64 begin = max(u64(start_of(tile)), u64(piece) * block_rows),
            end = min(u64(start_of(tile + 1)), u64(piece + 1) * block_rows);
  if (begin >= end) return;

  __shared__ u64 hit_starts[HIT_TILE];
  const u32 first_hit = tile * HIT_TILE, mine = threadIdx.x * ITEMS, hit_count = length.get();
  u32 copies[ITEMS];
  u64 sum = 0, in_tile;
#pragma unroll
  for (u32 i = 0; i < ITEMS; ++i)
    sum += copies[i] = first_hit + mine + i < hit_count ? hits.copies(first_hit + mine + i) : 0;
  u64 start = starts[tile] + block_exclusive_scan<WrappingSum<u64>, THREADS>(sum, in_tile);
#pragma unroll
  for (u32 i = 0; i < ITEMS; start += copies[i++]) hit_starts[mine + i] = start;
  __syncthreads();

#pragma unroll 2
  for (u32 row = begin + threadIdx.x; row < end; row += THREADS) {
    u32 hit = 0;
#pragma unroll
    for (u32 step = HIT_TILE / 2; step > 0; step /= 2) hit += hit_starts[hit + step] <= first + row ? step : 0;
    const Probe probe = hits.rows.load(first_hit + hit);
    if constexpr (IS_CARRIED<Spanned>) {
      const u64 value = hits.values[first_hit + hit], position = u32(value) + (first + row - hit_starts[hit]);
      values[row] = hits.weight != Weight::SPAN ? value : spanned ? spanned[position] : position;
    }
    rows.store(row, probe);
  }
}
