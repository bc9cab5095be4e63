// A block that waits for earlier tiles has no loads in flight. So each block asks the L2 cache for
// a later block's rows, which keeps the memory busy and makes the waits short.
#pragma once

#include "common/keyed.cuh"

// How many rows ahead. Less leaves loads waiting, and more gets lines evicted before their use.
template <u32 ROW_BYTES>
__device__ u32 prefetch_distance() {
  constexpr u32 BYTES_PER_MULTIPROCESSOR = 24 << 10;
  u32 multiprocessors;
  asm("mov.u32 %0, %%nsmid;" : "=r"(multiprocessors));
  return multiprocessors * (BYTES_PER_MULTIPROCESSOR / ROW_BYTES);
}

// THREADS threads share the work, or else each has values of its own.
template <u32 THREADS, class T>
__device__ void prefetch(const T* first, u32 count) {
  constexpr u32 LINE = 128;
#pragma unroll 1
  for (u32 byte = threadIdx.x % THREADS * LINE; byte < count * u32(sizeof(T)); byte += THREADS * LINE)
    asm volatile("prefetch.global.L2 [%0];" ::"l"(u64(first) + byte));
}

// For the block whose own tile starts at `begin`.
template <class Tile, bool IS_REVERSED = false, class Key, class Payload>
__device__ void prefetch_later_tile(Keyed<Key, Payload> input, u32 begin, u32 rows) {
  constexpr bool HAS_KEYS = !__is_empty(Key);
  begin += prefetch_distance<HAS_KEYS * sizeof(Key) + CARRIED_BYTES<Payload>>();
  const u32 length = Tile::length(begin, rows), first = IS_REVERSED ? rows - begin - length : begin;
  if (HAS_KEYS) prefetch<Tile::THREADS>(input.keys + first, length);
  if (IS_CARRIED<Payload> && input.payloads) prefetch<Tile::THREADS>(input.payloads + first, length);
}
