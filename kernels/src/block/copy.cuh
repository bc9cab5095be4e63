// Loads that hold no registers while they wait for memory.
#pragma once

#include "common/integers.cuh"

// Starts a copy from global to shared memory, which `finish_copies` completes.
template <u32 THREADS, class T>
__device__ void start_copy(T* shared, const T* global, u32 count) {
#if __CUDA_ARCH__ >= 800
  if constexpr (alignof(T) % 4 == 0) {
    constexpr u32 WORD = alignof(T) < 16 ? alignof(T) : 16;
    const u32 to = __cvta_generic_to_shared(shared);
#pragma unroll 4
    for (u32 byte = threadIdx.x * WORD; byte < count * u32(sizeof(T)); byte += THREADS * WORD) {
      const u64 from = u64(global) + byte;
      // Only the widest copies may pass by the L1 cache.
      if constexpr (WORD == 16)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to + byte), "l"(from) : "memory");
      else asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(to + byte), "l"(from), "n"(WORD) : "memory");
    }
    return;
  }
#endif
#pragma unroll 4
  for (u32 i = threadIdx.x; i < count; i += THREADS) shared[i] = global[i];
}

// Ends with a barrier.
__device__ inline void finish_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
  __syncthreads();
}
