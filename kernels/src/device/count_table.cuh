// A hash table in global memory that counts the copies of each key. A count of zero marks an empty
// slot. Its layout and search order are those of operators/src/join/table.rs, so that either kind
// of processor can probe what the other built.
#pragma once

#include "common/radix.cuh"
#include "common/rows.cuh"
#include "common/search.cuh"

template <class Key>
using Slot = Row<Key, u32>;

template <class Key>
__device__ u32 next_slot(u32 slot, Key key, Radix homes) {
  return next_in_search(slot, key) & (homes.fanout() - 1);
}
