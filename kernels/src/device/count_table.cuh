// A hash table in global memory that counts the copies of each key. A count of zero marks an empty
// slot. Its layout and search order are those of operators/src/join/table.rs, so that either kind
// of processor can probe what the other built.
#pragma once

#include "common/radix.cuh"
#include "common/rows.cuh"

template <class Key>
using Slot = Row<Key, u32>;

template <class Key>
__device__ u32 next_slot(u32 slot, Key key, Radix homes) {
  const u32 stride = u64(key) * 0x2545f4914f6cdd1d >> 32;
  return (slot + ((stride ^ stride >> 16) | 1)) & (homes.fanout() - 1);
}
