// A search in global memory by a whole warp, which takes a fifth of the steps of one thread's.
#pragma once

#include "warp/scan.cuh"

// The first index below `limit` at which a condition stops holding, or else the limit.
template <class Holds>
__device__ u32 warp_partition_point(u32 limit, Holds holds) {
  u32 low = 0;
  for (int shift = (31 - __clz(limit | 1)) / 5 * 5; shift >= 0; shift -= 5) {
    const u64 end = low + (u64(lane_id() + 1) << shift);
    low += __popc(__ballot_sync(ALL_LANES, end <= limit && holds(u32(end - 1)))) << shift;
  }
  return low;
}
