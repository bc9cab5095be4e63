// The built-in words and functions of CUDA C++, for the host's compiler. Every kernel is compiled behind this.
//
// A block's threads are fibers on one thread of the host, and give way only inside the driver's services. So a plain
// read and write is atomic, and no fence has anything to order.
#pragma once

#include "kernel.h"

#define __CUDA_ARCH__ 750
#define __device__
#define __global__
#define __host__
#define __grid_constant__
#define __forceinline__ inline
#define __align__(bytes) alignas(bytes)
#define __builtin_assume(condition)
// The driver swaps a kernel's thread-local storage as it goes from block to block.
#define __noinline__
#define __shared__ thread_local

using size_t = decltype(sizeof(0));
extern "C" void* memcpy(void*, const void*, size_t);
extern "C" void* memset(void*, int, size_t);

struct alignas(8) uint2 {
  unsigned x, y;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};
struct uint3 {
  unsigned x, y, z;
};

// The runtime launches grids of one dimension.
#define threadIdx (uint3{emulated_thread(), 0, 0})
#define blockIdx (uint3{emulated_block(), 0, 0})
#define blockDim (uint3{emulated_block_threads(), 1, 1})
#define gridDim (uint3{emulated_grid_blocks(), 1, 1})

inline void __syncthreads() { emulated_barrier(false); }
inline int __syncthreads_count(int vote) { return emulated_barrier(vote); }
inline int __syncthreads_or(int vote) { return emulated_barrier(vote) > 0; }
inline unsigned __ballot_sync(unsigned mask, int vote) { return emulated_exchange(mask, vote, emulator::BALLOT); }
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline void __syncwarp(unsigned mask = ~0u) { __ballot_sync(mask, 0); }

template <class T>
T __shfl_sync(unsigned mask, T value, unsigned source) {
  unsigned long long bits = 0;
  memcpy(&bits, &value, sizeof(T));
  bits = emulated_exchange(mask, bits, source % 32);
  memcpy(&value, &bits, sizeof(T));
  return value;
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned distance) {
  const unsigned lane = threadIdx.x % 32;
  return __shfl_sync(mask, value, lane >= distance ? lane - distance : lane);
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, unsigned flip) {
  return __shfl_sync(mask, value, threadIdx.x ^ flip);
}

inline void __threadfence() {}
inline void __threadfence_block() {}
inline void __nanosleep(unsigned) { emulated_yield(); }
[[noreturn]] inline void __trap() { emulated_trap(); }

inline int __popc(unsigned word) { return __builtin_popcount(word); }
inline int __ffs(int word) { return __builtin_ffs(word); }
inline int __clz(int word) { return word ? __builtin_clz(word) : 32; }
inline int __clzll(long long word) { return word ? __builtin_clzll(word) : 64; }
inline float __fdividef(float dividend, float divisor) { return dividend / divisor; }
inline bool isinf(double number) { return __builtin_isinf(number); }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return (unsigned __int128)a * b >> 64;
}
inline long long __double_as_longlong(double number) { return __builtin_bit_cast(long long, number); }
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
inline unsigned __float_as_uint(float number) { return __builtin_bit_cast(unsigned, number); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
auto __ldg(const auto* value) { return *value; }
auto __ldcs(const auto* value) { return *value; }
void __stcs(auto* place, auto value) { *place = value; }

extern "C" double fabs(double), round(double), floor(double), ceil(double), trunc(double), sqrt(double), cbrt(double),
    exp(double), log(double), log2(double), log10(double), sin(double), cos(double), tan(double), asin(double),
    acos(double), atan(double), sinh(double), cosh(double), tanh(double), fmod(double, double), pow(double, double),
    atan2(double, double), fma(double, double, double);

inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return ((unsigned long long)high << 32 | low) >> shift % 32;
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
  const unsigned long long bytes = (unsigned long long)high << 32 | low;
  unsigned result = 0;
  for (unsigned i = 0; i < 4; ++i) result |= (bytes >> 8 * (selectors >> 4 * i & 7) & 0xff) << 8 * i;
  return result;
}

// As CUDA's overloads do, these convert both numbers to their common type.
auto min(auto a, auto b) { return +(decltype(a + b)(b) < decltype(a + b)(a) ? b : a); }
auto max(auto a, auto b) { return +(decltype(a + b)(a) < decltype(a + b)(b) ? b : a); }

#define EMULATED_ATOMIC(name, updated)  \
  template <class T>                    \
  T name(T* word, auto given) {         \
    const T old = *word, value = given; \
    *word = updated;                    \
    return old;                         \
  }
EMULATED_ATOMIC(atomicAdd, old + value)
EMULATED_ATOMIC(atomicAnd, old& value)
EMULATED_ATOMIC(atomicOr, old | value)
EMULATED_ATOMIC(atomicMin, min(old, value))
EMULATED_ATOMIC(atomicMax, max(old, value))
EMULATED_ATOMIC(atomicExch, value)

// Others get a turn first, since this usually follows a read that they could have outdated.
template <class T>
T atomicCAS(T* word, auto expected, auto value) {
  emulated_yield();
  const T old = *word;
  if (old == T(expected)) *word = value;
  return old;
}

// Inline PTX becomes a call of one of these, named by its opcode and any special register. See translate.py.
inline void ptx_mov_u32_nsmid(unsigned& count) { count = emulated_multiprocessors(); }
inline void ptx_mov_u64_globaltimer(unsigned long long& time) { time = emulated_nanoseconds(); }
inline void ptx_prefetch_global_L2(unsigned long long) {}
inline void ptx_ld_acquire_gpu_u64(auto& value, const volatile unsigned long long* word) { value = *word; }
inline void ptx_ld_relaxed_gpu_u64(auto& value, const volatile unsigned long long* word) { value = *word; }
inline void ptx_st_relaxed_gpu_u64(volatile unsigned long long* word, unsigned long long value) { *word = value; }
inline void ptx_fence_acq_rel_gpu() {}
inline void ptx_exit() { emulated_exit(); }

namespace emulator {

template <unsigned... INDICES>
struct Indices {};

template <auto KERNEL, class = decltype(KERNEL)>
struct Exported;

template <auto KERNEL, class... Parameters>
struct Exported<KERNEL, void (*)(Parameters...)> {
  static constexpr unsigned COUNT = sizeof...(Parameters), BYTES[] = {sizeof(Parameters)..., 0};

  // The arguments lie in the driver's memory, which the hooks would refuse.
  [[gnu::no_sanitize_thread]] static void run(void* const* arguments) {
    call(arguments, Indices<__integer_pack(COUNT)...>());
  }

  template <unsigned... INDEX>
  [[gnu::no_sanitize_thread]] static void call(void* const* arguments, Indices<INDEX...>) {
    KERNEL(*static_cast<Parameters*>(arguments[INDEX])...);
  }

  static void* touch_static_shared() {
    __shared__ char first;
    return &first;
  }

  static constexpr Entry entry(const char* name) { return {name, COUNT, BYTES, run, touch_static_shared}; }
};

}  // namespace emulator
