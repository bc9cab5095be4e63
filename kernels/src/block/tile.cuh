// Gives each block a tile of rows that lies within one segment: a partition of an earlier pass.
#pragma once

#include "common/integers.cuh"

// Mirrors `Segments` in operators/src/partition/gpu.rs.
struct Segments {
  const u32* bounds;  // count + 1 positions. Not read if there is one segment.
  u32 count;
  u32 rows;
};
static_assert(sizeof(Segments) == 16);

struct SegmentTile {
  u32 segment;
  u32 begin;
  u32 length;
};

// Rows are cut at every multiple of `tile_rows` and at every bound. So block b has tile b - s of
// the whole input, where s is its segment, and a grid needs count - 1 more blocks than tiles.
__device__ inline SegmentTile find_tile(Segments segments, u32 tile_rows) {
  u32 segment = 0, begin = 0, end = segments.rows;
  if (segments.count > 1) {
    const auto is_reached = [&](u32 s) {
      return s < segments.count && segments.bounds[s] / tile_rows + s <= blockIdx.x;
    };
    for (u32 step = segments.count / 2; step * 2 > blockDim.x; step /= 2)
      if (is_reached(segment + step)) segment += step;
    segment += __syncthreads_count(is_reached(segment + threadIdx.x)) - 1;
    begin = segments.bounds[segment];
    end = segments.bounds[segment + 1];
  }
  const u32 start = (blockIdx.x - segment) * tile_rows;
  begin = max(begin, start);
  end = min(end, start + tile_rows);
  return {segment, begin, max(begin, end) - begin};
}
