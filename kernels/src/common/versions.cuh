// A plan of versions. Mirrors operators/src/transactions/versions/mod.rs.
#pragma once

#include "common/integers.cuh"

constexpr int PREVIOUS = -1, FINAL = -2;

// Each is one of those two, or a temporary slot.
struct alignas(8) Versions {
  int source;
  int version;

  __device__ bool is_write() const { return source != version; }
};

// An operation's versions together with its position, in the same 8 bytes.
struct alignas(8) Resolved {
  static constexpr u32 WRITES = 1, HAS_EARLIER_WRITE = 2, HAS_LATER_WRITE = 4, FLAG_BITS = 3;
  int slots;  // Those that earlier operations took.
  u32 bits;   // The flags, below a position. Only plans of far fewer than 2^29 operations use that.

  __device__ u32 position() const { return bits >> FLAG_BITS; }

  __device__ Versions versions() const {
    const int source = !(bits & HAS_EARLIER_WRITE) ? PREVIOUS : bits & (WRITES | HAS_LATER_WRITE) ? slots - 1 : FINAL;
    return {source, !(bits & WRITES) ? source : bits & HAS_LATER_WRITE ? slots : FINAL};
  }
};

// An operation on its way through the sort: its position, complemented if it writes.
struct Marked {
  int bits;

  __device__ static Marked of(u32 position, bool is_write) { return {int(is_write ? ~position : position)}; }
  __device__ bool is_write() const { return bits < 0; }
  __device__ u32 position() const { return is_write() ? ~bits : bits; }
};
