// Finds the row that has a key, in shared or global memory. Mirrors operators/src/join/directory.rs,
// so that either kind of processor can probe what the other built.
//
// A slot or a link holds a row's number plus one, or zero for none. So no key is reserved.
#pragma once

#include "common/radix.cuh"

enum Scheme { CHAINING, LINEAR, PERFECT };

// Where a key's search starts. A perfect table goes by the key's distance from the lowest.
struct Homes {
  Radix radix;
  u64 lowest;
  u64 slots;
};
static_assert(sizeof(Homes) == 40);

template <Scheme SCHEME, class Row, class Link = u32>
struct Directory {
  using Key = typename Row::Key;
  // A block's own directory has short links.
  static constexpr bool IS_SHARED = sizeof(Link) < 4, HAS_BITS = SCHEME == PERFECT && !IS_SHARED;
  u32* slots;   // They must start as zero.
  Link* links;  // With HAS_BITS, a bit for each slot in their place, which must start as zero too.
  Row* rows;
  Homes homes;

  // Whether the key is new. Only such a row is entered, so copies make no search longer. A perfect
  // table must span the key.
  template <class KeyOf>
  __device__ bool insert(u32 row, KeyOf key_of) const {
    const Key key = key_of(row), slot = home(key);
    if constexpr (HAS_BITS) {
      slots[slot] = row + 1;
      return ~atomicOr(&links[slot / 32], 1u << slot % 32) >> slot % 32 & 1;
    } else if constexpr (SCHEME == PERFECT) {
      return atomicExch(&slots[slot], row + 1) == 0;
    } else if constexpr (SCHEME == LINEAR) {
      for (u32 tried = slot;; tried = after(tried)) {
        const u32 entry = atomicCAS(&slots[tried], 0, row + 1);
        if (entry == 0 || key_of(entry - 1) == key) return entry == 0;
      }
    } else {
      volatile Link* chain = links;
      for (u32 head = 0;;) {
        chain[row] = head;
        fence();
        const u32 seen = atomicCAS(&slots[slot], head, row + 1);
        if (seen == head) return true;
        fence();
        for (u32 entry = seen; entry != head; entry = chain[entry - 1])
          if (key_of(entry - 1) == key) return false;
        head = seen;
      }
    }
  }

  // Calls `visit(item, row)` for each probe that has a row. Their first loads overlap.
  template <class Probe, u32 ITEMS, class Visit>
  __device__ void find(const Probe (&probes)[ITEMS], bool needs_payloads, Visit visit) const {
    u32 entries[ITEMS];
    Row found[ITEMS] = {};
#pragma unroll
    for (u32 i = 0; i < ITEMS; ++i) {
      const Key slot = home(probes[i].key());
      if (SCHEME == PERFECT && slot >= homes.slots) entries[i] = 0;
      else entries[i] = HAS_BITS && !needs_payloads ? links[slot / 32] >> slot % 32 & 1 : slots[slot];
    }
#pragma unroll
    for (u32 i = 0; i < ITEMS; ++i)
      if (entries[i] != 0 && (SCHEME != PERFECT || needs_payloads)) found[i] = rows[entries[i] - 1];
#pragma unroll
    for (u32 i = 0; i < ITEMS; ++i) {
      for (u32 slot = home(probes[i].key());
           SCHEME != PERFECT && entries[i] != 0 && found[i].key() != probes[i].key();) {
        entries[i] = SCHEME == LINEAR ? slots[slot = after(slot)] : links[entries[i] - 1];
        if (entries[i] != 0) found[i] = rows[entries[i] - 1];
      }
      if (entries[i] != 0) visit(i, found[i]);
    }
  }

 private:
  __device__ Key home(Key key) const {
    return SCHEME == PERFECT ? Key(key - Key(homes.lowest)) >> homes.radix.shift : homes.radix.digit(key);
  }

  __device__ u32 after(u32 slot) const { return (slot + 1) & (homes.radix.fanout() - 1); }

  __device__ static void fence() { IS_SHARED ? __threadfence_block() : __threadfence(); }
};
