// The hash of a key's words. Mirrors `hash_words` in operators/src/expression/scalar.rs.
#pragma once

#include "common/integers.cuh"

__device__ inline u64 folded_product(u64 a, u64 b) { return a * b ^ __umul64hi(a, b); }

template <u32 WORDS>
__device__ u64 hash_words(const u64* words, u64 seed) {
  constexpr u64 GOLDEN_RATIO = 0x9e3779b97f4a7c15;
  u64 hash = seed << 32 | seed >> 32;
#pragma unroll
  for (u32 i = 0; i < WORDS; ++i) hash = folded_product(hash ^ words[i], seed);
  return folded_product(hash, GOLDEN_RATIO);
}
