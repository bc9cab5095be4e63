// A tile of two sorted sequences in shared memory. Threads merge keys into registers and put them
// back in order. Payloads stay where they are, until each row's source names the one to fetch.
#pragma once

#include "block/copy.cuh"
#include "block/items.cuh"
#include "common/paths.cuh"

// Walks two ranges of one array. A real key must follow each, so that a step needs no branch.
template <class Order, class Key = typename Order::Key>
struct Merger {
  const Key* keys;
  u32 left, left_end, right, right_end;
  Key left_key = keys[left], right_key = keys[right];

  __device__ bool right_is_less() const {
    return (right < right_end) & ((left >= left_end) | Order::holds(right_key, left_key));
  }

  __device__ bool left_is_less() const {
    return (left < left_end) & ((right >= right_end) | Order::holds(left_key, right_key));
  }

  // The index of the merge's next row. One must be left.
  __device__ u32 next(Key& key) {
    const bool is_right = right_is_less();
    const u32 source = is_right ? right : left;
    key = is_right ? right_key : left_key;
    const Key following = keys[source + 1];
    if (is_right) right_key = following, ++right;
    else left_key = following, ++left;
    return source;
  }
};

template <class Key, class Payload, class Tile>
struct MergeTile {
  Key keys[Tile::TILE + 1];
  u16 sources[IS_CARRIED<Payload> ? Tile::TILE : 1];

  // The left's rows and then the right's, at least one in all. Ends with a barrier.
  __device__ Sides<Key> load(Sides<Key> sides) {
    start_copy<Tile::THREADS>(keys, sides.left, sides.left_rows);
    start_copy<Tile::THREADS>(keys + sides.left_rows, sides.right, sides.right_rows);
    start_copy<Tile::THREADS>(keys + sides.left_rows + sides.right_rows, sides.left_rows > 0 ? sides.left : sides.right,
                              1);
    finish_copies();
    return {keys, sides.left_rows, keys + sides.left_rows, sides.right_rows};
  }

  __device__ u32 source(u32 place) const { return IS_CARRIED<Payload> ? sources[place] : 0; }

  __device__ void set_source(u32 place, u32 source) {
    if constexpr (IS_CARRIED<Payload>) sources[place] = source;
  }

  // Writes the first `length` keys, and the payloads of their sources.
  template <class PayloadOf>
  __device__ void store(Keyed<Key, Payload> output, u32 begin, u32 length, PayloadOf payload_of) const {
    Payload payloads[Tile::ITEMS];
    Tile::striped(length, [&](u32 i, u32 place) { payloads[i] = payload_of(source(place)); });
    Key* to = output.keys + begin;
#pragma unroll 4
    for (u32 place = threadIdx.x; place < length; place += Tile::THREADS) to[place] = keys[place];
    if constexpr (IS_CARRIED<Payload>)
      Tile::striped(length, [&](u32 i, u32 place) { output.payloads[u64(begin) + place] = payloads[i]; });
  }
};
