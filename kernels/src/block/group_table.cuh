// A block's hash table of groups, in shared memory.
//
// The groups lie side by side in the order in which they came, with an array for each word of their keys and slots. An
// index of their numbers is probed linearly. A warp is as slow as its longest probe, so the index is small and sparse.
#pragma once

#include "thread/hash.cuh"
#include "warp/slots.cuh"

template <u32 KEYS, class Folds>
class GroupTable {
 public:
  // The second mirrors operators/src/group/gpu.rs.
  static constexpr u32 WORDS = KEYS + Folds::SIZE, PLACES_PER_GROUP = 4;

  // It has room for so many groups. Every thread calls `clear` before any use.
  __device__ GroupTable(u64* memory, u32 room) : words_(memory), room_(room) {}

  // Ends with a barrier.
  __device__ void clear() {
    static_assert(PLACES_PER_GROUP * sizeof(u16) == sizeof(u64));
    for (u32 i = threadIdx.x; i < room_; i += blockDim.x) words_[WORDS * room_ + i] = EMPTY;
    if (threadIdx.x == 0) counts().groups = 0;
    __syncthreads();
  }

  // The whole warp calls this. A row is its key, and then its slots. Says whether the table took the row.
  __device__ bool add(const u64* row, u64 hash, bool is_alive) {
    volatile u16* const index = reinterpret_cast<u16*>(words_ + WORDS * room_);
    const u32 places = PLACES_PER_GROUP * room_;
    u32 place = __umulhi(hash >> 32, places), group = NO_GROUP;
    bool is_searching = is_alive, is_new = false;
    // The vote keeps the warp together, so a lane that waits for another's insertion never spins alone.
    while (__any_sync(ALL_LANES, is_searching)) {
      if (!is_searching) continue;
      const u32 entry = index[place];
      if (entry >= FIRST_GROUP) {
        is_searching = !has_key(entry - FIRST_GROUP, row);
        group = is_searching ? NO_GROUP : entry - FIRST_GROUP;
        place = place + 1 < places ? place + 1 : 0;
      } else if (entry == EMPTY && groups() == room_) {
        is_searching = false;
      } else if (entry == EMPTY && claim(index, place)) {
        is_new = insert(index + place, row);
        is_searching = false;
      }
    }
    Slots<Folds>::load(row + KEYS).add_to_shared(words_ + KEYS * room_, group, room_);
    return is_new || group != NO_GROUP;
  }

  __device__ u32 groups() const { return min(u32(*static_cast<volatile u32*>(&counts().groups)), room_); }

  // Claims a place in an output for each group, and calls `write(place, words)`. A barrier must come before it.
  template <class Write>
  __device__ void list(u64* cursor, Write write) {
    const u32 count = groups();
    if (threadIdx.x == 0) counts().first = atomicAdd(cursor, u64(count));
    __syncthreads();
    for (u32 group = threadIdx.x; group < count; group += blockDim.x) {
      u64 words[WORDS];
#pragma unroll
      for (u32 i = 0; i < WORDS; ++i) words[i] = words_[i * room_ + group];
      write(counts().first + group, words);
    }
    __syncthreads();
  }

 private:
  // What a place of the index holds. From the last on, it is a group's number.
  static constexpr u32 EMPTY = 0, BUSY = 1, FIRST_GROUP = 2;

  struct Counts {
    u64 first;
    u32 groups;  // It passes the room by the insertions that were refused.
  };

  __device__ static Counts& counts() {
    __shared__ Counts shared;
    return shared;
  }

  __device__ bool has_key(u32 group, const u64* key) const {
    const volatile u64* const keys = words_;
    bool is_equal = true;
#pragma unroll
    for (u32 i = 0; i < KEYS; ++i) is_equal = is_equal && keys[i * room_ + group] == key[i];
    return is_equal;
  }

  // Shared memory swaps no fewer than 32 bits, and so this may also fail because the neighbouring place has changed.
  __device__ static bool claim(volatile u16* index, u32 place) {
    volatile u32* const pair = reinterpret_cast<volatile u32*>(index) + place / 2;
    const u32 shift = place % 2 * 16, with_it_empty = *pair & ~(0xffffu << shift);
    return atomicCAS(const_cast<u32*>(pair), with_it_empty, with_it_empty | BUSY << shift) == with_it_empty;
  }

  // The row becomes a group's first state, before any other thread can find that group.
  __device__ bool insert(volatile u16* claimed, const u64* row) {
    const u32 group = atomicAdd(&counts().groups, 1);
    if (group < room_) {
#pragma unroll
      for (u32 i = 0; i < WORDS; ++i) words_[i * room_ + group] = row[i];
      __threadfence_block();
    }
    *claimed = group < room_ ? FIRST_GROUP + group : EMPTY;
    return group < room_;
  }

  u64* words_;
  u32 room_;
};
