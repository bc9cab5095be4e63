// What threads anywhere on the GPU need to hand data to each other, and to give up.
#pragma once

#include "common/integers.cuh"

__device__ inline u64 load_acquire(const u64* word) {
  u64 value;
  asm volatile("ld.acquire.gpu.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
  return value;
}

__device__ inline u64 load_relaxed(const u64* word) {
  u64 value;
  asm volatile("ld.relaxed.gpu.u64 %0, [%1];" : "=l"(value) : "l"(word));
  return value;
}

__device__ inline void store_relaxed(u64* word, u64 value) {
  asm volatile("st.relaxed.gpu.u64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
}

// Makes the relaxed stores after it releases.
__device__ inline void release_fence() { asm volatile("fence.acq_rel.gpu;" ::: "memory"); }

__device__ inline u64 nanoseconds() {
  u64 time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

__device__ inline void end_thread() { asm volatile("exit;"); }
