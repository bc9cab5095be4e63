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

struct DirectTable {
  u32* bits;
  u32* rows;  // It is null if no row is ever asked for.
  u64 unused[2];

  __device__ bool insert(u64 key, u32 row) const {
    const bool is_new = set_bit(bits, key);
    if (is_new && rows) rows[key] = row;
    return is_new;
  }

  __device__ u32 find(u64 key) const { return rows[key]; }
};

struct HashedTable {
  u64* slots;
  const u64* wide_keys;  // It is null if the keys have 32 bits, and so are their own tags.
  u64 count, seed;

  __device__ bool insert(u64 key, u32 row) const {
    return 0 == search(key, [&](u64* slot, u64 tag) {
             const u64 entry = *static_cast<volatile u64*>(slot);
             return entry != 0 ? entry : atomicCAS(slot, 0ull, tag << 32 | (row + 1));
           });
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
    for (u64 slot = __umul64hi(hash, count);; slot = slot + 1 < count ? slot + 1 : 0) {
      const u64 entry = read(slots + slot, tag);
      if (entry == 0 || (entry >> 32 == tag && (!wide_keys || wide_keys[u32(entry) - 1] == key))) return entry;
    }
  }
};
