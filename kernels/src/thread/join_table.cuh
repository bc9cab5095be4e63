// The two layouts of a hash join's table. Mirrors operators/src/join/hash/table.rs, which describes them.
//
// `insert` says whether the key is new, and `find` gives the representative of a key that is there.
#pragma once

#include "thread/hash.cuh"

// Sets a bit, and says whether it was clear. Reading it first spares a frequent key its atomics.
__device__ inline bool set_bit(u32* bits, u64 index) {
  const u32 bit = 1u << index % 32;
  return !(*static_cast<volatile u32*>(bits + index / 32) & bit) && !(atomicOr(bits + index / 32, bit) & bit);
}

// Mirrors `RawTable` in operators/src/join/hash/gpu.rs. A part that a table does without has no words.
struct TableParts {
  u64 *first, *second;
  u64 first_words, second_words;
  const u64* wide_keys;  // It is null if the keys have 32 bits, and so are their own tags.
  u64 seed;
};

// Its parts are the bits and the representatives. A key past them comes only from a function that gave more than its
// type holds, and is left out.
struct DirectTable : TableParts {
  __device__ bool insert(u64 key, u32 row) const {
    const bool is_new = key / 64 >= first_words || set_bit(reinterpret_cast<u32*>(first), key);
    if (is_new && key / 2 < second_words) reinterpret_cast<u32*>(second)[key] = row;
    return is_new;
  }

  __device__ u32 find(u64 key) const { return key / 2 < second_words ? reinterpret_cast<u32*>(second)[key] : 0; }
};

// The bits that a hash sets in its word of a Bloom filter.
__device__ inline u64 bloom_bits(u64 hash) {
  return 1ull << hash % 64 | 1ull << hash / 64 % 64 | 1ull << hash / 4096 % 64;
}

// Its parts are the slots and the Bloom filter.
struct HashedTable : TableParts {
  __device__ bool insert(u64 key, u32 row) const {
    const auto claim = [&](u64* slot, u64 tag) {
      const u64 entry = *static_cast<volatile u64*>(slot);
      return entry != 0 ? entry : atomicCAS(slot, 0ull, tag << 32 | (row + 1));
    };
    const bool is_new = search(key, claim) == 0;
    const u64 hash = hash_words<1>(&key, seed);
    if (is_new && second_words > 0) atomicOr(second + __umul64hi(hash, second_words), bloom_bits(hash));
    return is_new;
  }

  __device__ u32 find(u64 key) const { return find_or_zero(key) - 1; }

  // One more than the representative, or 0 for a key that is missing.
  __device__ u32 find_or_zero(u64 key) const {
    return search(key, [](const u64* slot, u64) { return __ldg(slot); });
  }

 private:
  template <class Read>
  __device__ u32 search(u64 key, Read read) const {
    const u64 hash = hash_words<1>(&key, seed), tag = u32(wide_keys ? hash : key);
    for (u64 slot = __umul64hi(hash, first_words);; slot = slot + 1 < first_words ? slot + 1 : 0) {
      const u64 entry = read(first + slot, tag);
      if (entry == 0 || (entry >> 32 == tag && (!wide_keys || wide_keys[u32(entry) - 1] == key))) return entry;
    }
  }
};
