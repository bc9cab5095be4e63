// A plan of versions. Mirrors operators/src/versions/mod.rs.
#pragma once

#include "common/integers.cuh"

constexpr int PREVIOUS = -1, FINAL = -2;

// Each is one of those two, or a temporary slot.
struct alignas(8) Versions {
  int source;
  int version;

  __device__ bool is_write() const { return source != version; }
};

// Versions on their way to a plan that is too large for the L2 cache, grouped by the top bits of their
// positions. Every position occurs once, so a window starts where its positions do.
struct Windows {
  static constexpr u32 MOST = 256;
  u32* positions;
  Versions* versions;
  u32* filled;  // For each window. It must start as zero.
  u64 bits;     // Of a position within its window.
};
static_assert(sizeof(Windows) == 32);

// An operation on its way through the sort: its position, complemented if it writes.
struct Marked {
  int bits;

  __device__ static Marked of(u32 position, bool is_write) { return {int(is_write ? ~position : position)}; }
  __device__ bool is_write() const { return bits < 0; }
  __device__ u32 position() const { return is_write() ? ~bits : bits; }
};
