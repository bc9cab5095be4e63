// A plan of versions. Mirrors operators/src/versions/mod.rs.
#pragma once

#include "common/integers.cuh"

constexpr int PREVIOUS = -1, FINAL = -2;

// Each is one of those two, or a temporary slot.
struct alignas(8) Versions {
  int source;
  int version;

  __device__ bool is_write() const { return source != version; }

  // Of an operation on a record that no other writes.
  __device__ static Versions alone(bool is_write) { return {PREVIOUS, is_write ? FINAL : PREVIOUS}; }
};

// An operation on its way through the sort: its position, complemented if it writes.
struct Marked {
  int bits;

  __device__ static Marked of(u32 position, bool is_write) { return {int(is_write ? ~position : position)}; }
  __device__ bool is_write() const { return bits < 0; }
  __device__ u32 position() const { return is_write() ? ~bits : bits; }
};
