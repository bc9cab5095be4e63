// A prefix sum over the threads of a block, all of which must take part.
#pragma once

#include "warp/scan.cuh"

struct Prefix {
  u32 before;
  u32 total;
};

// A barrier must come between two calls.
__device__ inline Prefix block_exclusive_sum(u32 value) {
  __shared__ u32 warp_totals[LANES];
  const u32 within_warp = warp_inclusive_sum(value);
  if (lane_id() == LANES - 1) warp_totals[warp_id()] = within_warp;
  __syncthreads();
  const u32 of_warp = lane_id() < blockDim.x / LANES ? warp_totals[lane_id()] : 0;
  return {warp_sum(lane_id() < warp_id() ? of_warp : 0) + within_warp - value, warp_sum(of_warp)};
}
