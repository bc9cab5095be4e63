// Numbers as one template argument, by which the host describes the columns of a kernel.
#pragma once

#include "common/integers.cuh"

template <int... NUMBERS>
struct List {
  static constexpr u32 SIZE = sizeof...(NUMBERS);

  // In an unrolled loop this is a constant.
  __device__ static constexpr int at(u32 index) {
    constexpr int ALL[] = {NUMBERS..., 0};
    return ALL[index];
  }

  __device__ static constexpr bool has(int number) { return ((NUMBERS == number) || ...); }
};
