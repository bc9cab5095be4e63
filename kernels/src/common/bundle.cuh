// Some of a row's values, side by side within one sector of memory. Mirrors operators/src/gpu/bundle.rs.
#pragma once

#include "common/keyed.cuh"
#include "common/list.cuh"

constexpr u32 MOST_BUNDLED = 32;

struct Addresses {
  u8* columns[MOST_BUNDLED];
};

// A value never straddles two words, since the widest come first.
template <u32 BYTES>
struct alignas(BYTES < 16 ? BYTES : 16) Bundle {
  u64 words[BYTES / 8];

  template <class T>
  __device__ void put(u32 offset, T value) {
    words[offset / 8] |= u64(value) << offset % 8 * 8;
  }

  template <class T>
  __device__ void get(u32 offset, T& value) const {
    value = words[offset / 8] >> offset % 8 * 8;
  }
};

// Calls `visit(value, offset)` with each column's value in one row, and with its place in a bundle.
template <class Widths, class Visit>
__device__ void for_each_value(const Addresses& addresses, u32 row, Visit visit) {
  u32 offset = 0;
#pragma unroll
  for (u32 i = 0; i < Widths::SIZE; ++i) {
    u8* const column = addresses.columns[i];
    if (Widths::at(i) == 1) visit(column[row], offset);
    if (Widths::at(i) == 2) visit(reinterpret_cast<u16*>(column)[row], offset);
    if (Widths::at(i) == 4) visit(reinterpret_cast<u32*>(column)[row], offset);
    if (Widths::at(i) == 8) visit(reinterpret_cast<u64*>(column)[row], offset);
    offset += Widths::at(i);
  }
}
