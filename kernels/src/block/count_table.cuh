// A hash table in shared memory that counts the copies of each key in one partition.
//
// Copies share a slot, so no number of them makes a lookup slower. The table holds hashed keys.
// Those of one partition agree in their top bits, so any other top bits can mark an empty slot,
// and no key is reserved.
#pragma once

#include "common/search.cuh"

template <class Key, u32 SLOT_BITS>
class CountTable {
 public:
  static constexpr u32 SLOTS = 1u << SLOT_BITS;
  static constexpr u32 CAPACITY = SLOTS / 8 * 7;

  // `memory` has SLOTS * (sizeof(Key) + 4) bytes.
  __device__ CountTable(void* memory, u32 partition_bits)
      : keys_(static_cast<Key*>(memory)),
        repeats_(reinterpret_cast<u32*>(keys_ + SLOTS)),
        partition_bits_(partition_bits) {}

  // The whole block calls this, and then `seal` after its inserts.
  __device__ void clear_for(u32 partition) {
    const u32 empty_word = ~(partition << (32 - partition_bits_));
    empty_ = Key(u64(empty_word) << 32 | empty_word);
    __syncthreads();
    fill(keys_, SLOTS * sizeof(Key), empty_word);
    // Most partitions have no repeats, and then that half is neither cleared nor read.
    if (has_repeats_) fill(repeats_, SLOTS * sizeof(u32), 0);
    has_repeats_ = false;
    __syncthreads();
  }

  // Whether the key is new.
  __device__ bool insert(Key hash) {
    for (u32 slot = home(hash);; slot = next(slot, hash)) {
      const Key found = atomicCAS(&keys_[slot], empty_, hash);
      if (found == empty_) return true;
      if (found == hash) {
        atomicAdd(&repeats_[slot], 1);
        has_repeats_ = true;
        return false;
      }
    }
  }

  __device__ void seal() { has_repeats_ = __syncthreads_or(has_repeats_); }

  __device__ u32 count(Key hash) const {
    u32 slot = home(hash);
    Key found = keys_[slot];
    while (found != hash && found != empty_) found = keys_[slot = next(slot, hash)];
    return found != hash ? 0 : has_repeats_ ? 1 + repeats_[slot] : 1;
  }

 private:
  __device__ u32 home(Key hash) const { return u32(Key(hash << partition_bits_) >> (BITS<Key> - SLOT_BITS)); }

  __device__ static u32 next(u32 slot, Key hash) { return next_in_search(slot, hash) % SLOTS; }

  __device__ static void fill(void* memory, u32 bytes, u32 word) {
    for (u32 i = threadIdx.x; i < bytes / sizeof(uint4); i += blockDim.x)
      static_cast<uint4*>(memory)[i] = {word, word, word, word};
  }

  Key* keys_;
  u32* repeats_;
  u32 partition_bits_;
  Key empty_ = 0;
  bool has_repeats_ = true;
};
