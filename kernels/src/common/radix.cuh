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
