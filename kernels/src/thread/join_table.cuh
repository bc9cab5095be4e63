// The layouts of a hash join's table. Mirrors operators/src/join/hash/mod.rs, which describes them.
//
// `insert` says whether the key is new, and `find` gives the representative of a key that is there.
#pragma once

#include "common/radix.cuh"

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

// A key that is being looked for among tagged entries.
struct Sought {
  u64 key, hash;
  const u64* wide_keys;

  __device__ Sought(u64 key, const TableParts& table)
      : key(key), hash(table_hash(key, table.seed)), wide_keys(table.wide_keys) {}

  __device__ u64 home(u64 places) const { return __umul64hi(hash, places); }
  __device__ u64 tagged(u32 number) const { return (wide_keys ? hash : key) << 32 | number; }

  // Whether a row with this entry's tag has the key.
  __device__ bool is_in(u32 row, u64 entry) const {
    return entry >> 32 == tagged(0) >> 32 && (!wide_keys || wide_keys[row] == key);
  }

  __device__ bool ends_at(u64 slot) const { return slot == 0 || is_in(u32(slot) - 1, slot); }
};

// The bits that a hash sets in its word of a Bloom filter.
__device__ inline u64 bloom_bits(u64 hash) {
  return 1ull << hash % 64 | 1ull << hash / 64 % 64 | 1ull << hash / 4096 % 64;
}

// Its parts are the slots and the Bloom filter.
struct LinearTable : TableParts {
  __device__ bool insert(u64 key, u32 row) const {
    const Sought sought(key, *this);
    // This gives a slot's contents, unless it was empty and now has the row.
    const auto claim = [&](u64* slot) {
      const u64 entry = *static_cast<volatile u64*>(slot);
      return entry != 0 ? entry : atomicCAS(slot, 0ull, sought.tagged(row + 1));
    };
    const bool is_new = search(sought, claim(first + sought.home(first_words)), claim) == 0;
    if (is_new && second_words > 0) atomicOr(second + sought.home(second_words), bloom_bits(sought.hash));
    return is_new;
  }

  __device__ u32 find(u64 key) const { return find_or_zero(key, first[Sought(key, *this).home(first_words)]) - 1; }

  // One more than the representative, or 0 for a key that is missing. The caller has read the key's first slot.
  __device__ u32 find_or_zero(u64 key, u64 entry) const {
    return search(Sought(key, *this), entry, [](const u64* slot) { return __ldg(slot); });
  }

 private:
  template <class Read>
  __device__ u32 search(Sought sought, u64 entry, Read read) const {
    for (u64 slot = sought.home(first_words); !sought.ends_at(entry); entry = read(first + slot))
      slot = slot + 1 < first_words ? slot + 1 : 0;
    return entry;
  }
};

// Its parts are the heads and the links.
struct ChainedTable : TableParts {
  __device__ bool insert(u64 key, u32 row) const {
    const Sought sought(key, *this);
    // Each round looks only at the rows that have joined the chain since the last.
    for (u32 seen = 0, head = *static_cast<volatile u32*>(head_of(sought));;) {
      __threadfence();
      if (search(sought, head, seen) != seen) return false;
      static_cast<volatile u64*>(second)[row] = sought.tagged(seen = head);
      __threadfence();
      if ((head = atomicCAS(head_of(sought), seen, row + 1)) == seen) return true;
    }
  }

  __device__ u32 find(u64 key) const { return find_or_zero(key) - 1; }

  __device__ u32 find_or_zero(u64 key) const {
    const Sought sought(key, *this);
    return search(sought, *head_of(sought), 0);
  }

 private:
  __device__ u32* head_of(Sought sought) const { return reinterpret_cast<u32*>(first) + sought.home(2 * first_words); }

  __device__ u32 search(Sought sought, u32 number, u32 end) const {
    for (u64 link; number != end; number = link)
      if (link = static_cast<volatile u64*>(second)[number - 1]; sought.is_in(number - 1, link)) break;
    return number;
  }
};
