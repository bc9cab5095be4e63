// A faster `start_copy`, for two addresses with the same `place_in_vector`. On sm_90, one thread
// hands all whole vectors to the multiprocessor's copy engine.
#pragma once

#include "block/copy.cuh"

// How many values move together in a vector of 16 bytes.
template <class T>
constexpr u32 PER_VECTOR = sizeof(T) == alignof(T) && (sizeof(T) == 4 || sizeof(T) == 8) ? 16 / sizeof(T) : 1;

template <class T>
__device__ u32 place_in_vector(const T* value) {
  return u64(value) / sizeof(T) % PER_VECTOR<T>;
}

// A block makes one of these in its life.
template <u32 THREADS>
class VectorCopies {
 public:
  __device__ VectorCopies() {
#if __CUDA_ARCH__ == 900
    if (threadIdx.x == 0)
      asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async.shared::cta;" ::"r"(barrier()) : "memory");
#endif
  }

  template <class T>
  __device__ void start(T* shared, const T* global, u32 count) {
    if constexpr (PER_VECTOR<T> == 1) {
      start_copy<THREADS>(shared, global, count);
    } else {
      const u32 head = min(count, -place_in_vector(global) % PER_VECTOR<T>), tail = (count - head) % PER_VECTOR<T>;
      start_vectors(reinterpret_cast<uint4*>(shared + head), reinterpret_cast<const uint4*>(global + head),
                    (count - head) / PER_VECTOR<T>);
      start_copy<THREADS>(shared, global, head);
      start_copy<THREADS>(shared + count - tail, global + count - tail, tail);
    }
  }

  // Ends with a barrier.
  __device__ void finish() {
#if __CUDA_ARCH__ == 900
    if (threadIdx.x == 0)
      asm volatile(
          "{ .reg .pred done;"
          "  mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
          "  WAIT: mbarrier.try_wait.parity.shared.b64 done, [%0], 0;"
          "  @!done bra WAIT; }" ::"r"(barrier()),
          "r"(bytes_)
          : "memory");
#endif
    finish_copies();
  }

 private:
  __device__ void start_vectors(uint4* shared, const uint4* global, u32 count) {
#if __CUDA_ARCH__ == 900
    const u32 to = __cvta_generic_to_shared(shared), bytes = count * sizeof(uint4);
    if (threadIdx.x == 0 && count > 0)
      asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
                   "l"(global), "r"(bytes), "r"(barrier())
                   : "memory");
    bytes_ += bytes;
#else
    start_copy<THREADS>(shared, global, count);
#endif
  }

#if __CUDA_ARCH__ == 900
  __device__ static u32 barrier() {
    __shared__ u64 state;
    return __cvta_generic_to_shared(&state);
  }

  u32 bytes_ = 0;
#endif
};
