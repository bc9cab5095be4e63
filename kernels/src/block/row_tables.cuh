// Tables in shared memory that find a key's first row, among at most `ROWS` rows of one partition.
//
// The whole block clears the slots and stages the keys, then inserts each row, then settles each row if keys may
// repeat, and then finds. It synchronises between those steps. Whatever the order of its threads, `find` gives the
// least row with the key, so that all blocks which make one partition's table agree.
#pragma once

#include "common/integers.cuh"

constexpr u32 NO_ROW = ~0u;

// The sizes of the tables are mirrored in operators/src/join/radix/matcher.rs.
template <class Key, u32 THREADS>
struct StagedKeys {
  static constexpr u32 ROWS = 9 * THREADS;

  Key keys[ROWS];

  // The partitions follow a hash that mixes further, so the keys of one still spread over these slots.
  template <u32 SLOTS>
  __device__ static u32 home(u64 key, u64 seed) {
    return u32((key ^ key >> 32) * seed >> 32) / u32((1ull << 32) / SLOTS);
  }
};

// The keys of a partition differ only in so few low bits that those name a slot.
template <class Key, u32 THREADS>
struct PerfectRows : StagedKeys<Key, THREADS> {
  static constexpr u32 SLOTS = 8 * THREADS;
  u32 slots[SLOTS];

  __device__ void insert(u32 row, u64) { atomicMin(slots + this->keys[row] % SLOTS, row); }

  // Whether another row stands for this one.
  __device__ bool settle(u32 row, u64 seed) { return find(this->keys[row], seed) != row; }

  __device__ u32 find(Key key, u64) const { return slots[key % SLOTS]; }
};

template <class Key, u32 THREADS>
struct LinearRows : StagedKeys<Key, THREADS> {
  static constexpr u32 SLOTS = 16 * THREADS;
  u32 slots[SLOTS];

  __device__ void insert(u32 row, u64 seed) {
    const Key key = this->keys[row];
    u32 slot = this->template home<SLOTS>(key, seed), held;
    while (!ends_search(held = atomicCAS(slots + slot, NO_ROW, row), key)) slot = (slot + 1) % SLOTS;
    if (held != NO_ROW && row < held) atomicMin(slots + slot, row);
  }

  __device__ bool settle(u32 row, u64 seed) { return find(this->keys[row], seed) != row; }

  __device__ u32 find(Key key, u64 seed) const {
    u32 slot = this->template home<SLOTS>(key, seed);
    while (!ends_search(slots[slot], key)) slot = (slot + 1) % SLOTS;
    return slots[slot];
  }

 private:
  __device__ bool ends_search(u32 held, Key key) const { return held == NO_ROW || this->keys[held] == key; }
};

// Every row joins its chain with one atomic, and no search. A link has the next row in its lower half. In its upper
// half it has the least row with its key, if it is the first in the chain to have that key.
template <class Key, u32 THREADS>
struct ChainedRows : StagedKeys<Key, THREADS> {
  static constexpr u32 SLOTS = 8 * THREADS;
  u32 slots[SLOTS];
  u32 links[StagedKeys<Key, THREADS>::ROWS];

  __device__ void insert(u32 row, u64 seed) {
    links[row] = row << 16 | u16(atomicExch(slots + this->template home<SLOTS>(this->keys[row], seed), row));
  }

  // Searches may go on meanwhile, since this changes only upper halves.
  __device__ bool settle(u32 row, u64 seed) {
    const u32 first = search(this->keys[row], seed), link = links[first];
    if (row < link >> 16) atomicMin(links + first, row << 16 | u16(link));
    return first != row;
  }

  __device__ u32 find(Key key, u64 seed) const {
    const u32 first = search(key, seed);
    return first == END ? NO_ROW : links[first] >> 16;
  }

 private:
  static constexpr u32 END = u16(NO_ROW);

  __device__ u32 search(Key key, u64 seed) const {
    u32 row = u16(slots[this->template home<SLOTS>(key, seed)]);
    while (row != END && this->keys[row] != key) row = u16(links[row]);
    return row;
  }
};
