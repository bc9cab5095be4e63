// Which bits of a key pick its partition. Mirrors `Radix` in operators/src/partition/radix.rs.
#pragma once

#include "common/integers.cuh"

struct Radix {
  u64 fold;
  u64 multiplier;
  u32 shift;
  u32 bits;

  // A bijection. With no fold and a multiplier of 1 it is the identity, for raw bits.
  template <class Key>
  __device__ Key hash(Key key) const {
    return (key ^ ((key >> BITS<Key> / 2) & Key(fold))) * Key(multiplier);
  }

  __device__ u32 fanout() const { return 1u << bits; }

  template <class Key>
  __device__ u32 digit(Key key) const {
    return u32(hash(key) >> shift) & (fanout() - 1);
  }
};
static_assert(sizeof(Radix) == 24);

// The hash by which a join's table places a key. Mirrors `table_hash` in operators/src/expression/look_up.rs.
__device__ inline u64 table_hash(u64 key, u64 seed) {
  const u64 product = (key ^ key >> 32) * seed;
  return (product ^ product >> 32) * 0x9e3779b97f4a7c15;
}

// Digits of that hash, whose seed is the multiplier. Mirrors `Digits` in operators/src/join/radix/mod.rs.
struct TableRadix : Radix {
  __device__ u32 digit(u64 key) const { return u32(table_hash(key, multiplier) >> shift) & (fanout() - 1); }
};
