// Sums over the lanes of a warp, all of which must take part.
#pragma once

#include "common/integers.cuh"

constexpr u32 LANES = 32;
constexpr u32 ALL_LANES = ~0u;

__device__ inline u32 lane_id() { return threadIdx.x % LANES; }
__device__ inline u32 warp_id() { return threadIdx.x / LANES; }

template <class T>
__device__ T warp_inclusive_sum(T value) {
  for (u32 step = 1; step < LANES; step *= 2) {
    const T before = __shfl_up_sync(ALL_LANES, value, step);
    if (lane_id() >= step) value += before;
  }
  return value;
}

// Every lane gets the total.
template <class T>
__device__ T warp_sum(T value) {
  for (u32 step = 1; step < LANES; step *= 2) value += __shfl_xor_sync(ALL_LANES, value, step);
  return value;
}

#if __CUDA_ARCH__ >= 800
__device__ inline u32 warp_sum(u32 value) { return __reduce_add_sync(ALL_LANES, value); }
#endif
