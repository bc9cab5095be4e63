// Columns whose length may be known only to the device. Mirrors operators/src/gpu/rows.rs.
#pragma once

#include "common/rows.cuh"

struct Length {
  u32* count;  // Null if the rows fill the capacity.
  u64 capacity;

  __device__ u32 get() const { return count ? min(*count, u32(capacity)) : u32(capacity); }
};
static_assert(sizeof(Length) == 16);

template <class Payload>
constexpr bool IS_CARRIED = sizeof(Payload) >= 4;

// What a column of this type takes in shared memory.
template <class Payload>
constexpr u32 CARRIED_BYTES = IS_CARRIED<Payload> ? sizeof(Payload) : 0;

template <class Key, class Payload>
struct Keyed {
  Key* keys;
  Payload* payloads;  // Null in an input whose rows carry their own indices.
  Length length;
  u64 first_index;

  __device__ Payload payload(u32 row) const {
    if constexpr (sizeof(Payload) == 4) return payloads ? payloads[row] : u32(first_index) + row;
    else if constexpr (IS_CARRIED<Payload>) return payloads[row];
    else return {};
  }

  __device__ void store(u32 row, const Key& key, Payload payload) const {
    keys[row] = key;
    if constexpr (IS_CARRIED<Payload>) payloads[row] = payload;
  }
};
static_assert(sizeof(Keyed<u32, u32>) == 40);
