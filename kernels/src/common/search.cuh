// The order in which tables of counts try their slots. Mirrors `next_in_search` in
// operators/src/join/totals/table.rs, which gives the reasons.
#pragma once

#include "common/integers.cuh"

// The caller masks the result to its table.
template <class Key>
__device__ u32 next_in_search(u32 slot, Key key) {
  const u32 mixed = u32(key ^ u64(key) >> 32) * 0x2545f491u;
  return slot * 0x2c9277b5u + ((mixed ^ mixed >> 15) | 1);
}
