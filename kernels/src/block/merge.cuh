// A tile of two sorted sequences in shared memory. Threads note where each output row comes from,
// so that no key or payload is held in registers while they merge.
#pragma once

#include "block/items.cuh"
#include "common/paths.cuh"

// Walks two ranges of one array. It may read one key past each, but never compares that key.
template <class Order, class Key = typename Order::Key>
struct Merger {
  const Key* keys;
  u32 left, left_end, right, right_end;
  Key left_key = keys[left], right_key = keys[right];

  __device__ bool right_is_less() const {
    return right < right_end && (left >= left_end || Order::holds(right_key, left_key));
  }

  __device__ bool left_is_less() const {
    return left < left_end && (right >= right_end || Order::holds(left_key, right_key));
  }

  // The index of the merge's next row. One must be left.
  __device__ u32 next(Key& key) {
    const bool is_right = right_is_less();
    const u32 source = is_right ? right++ : left++;
    key = is_right ? right_key : left_key;
    const Key following = keys[source + 1];
    if (is_right) right_key = following;
    else left_key = following;
    return source;
  }
};

template <class Key, class Tile>
struct MergeTile {
  Key keys[Tile::TILE + 1];
  u16 sources[Tile::TILE];

  // The left's rows and then the right's. Ends with a barrier.
  __device__ Sides<Key> load(Sides<Key> sides) {
    const u32 length = sides.left_rows + sides.right_rows;
    const Key* shifted_right = sides.right - sides.left_rows;
    Key loaded[Tile::ITEMS];
    Tile::striped(length, [&](u32 i, u32 place) { loaded[i] = (place < sides.left_rows ? sides.left : shifted_right)[place]; });
    Tile::striped(length, [&](u32 i, u32 place) { keys[place] = loaded[i]; });
    __syncthreads();
    return {keys, sides.left_rows, keys + sides.left_rows, sides.right_rows};
  }

  // Writes the rows that the first `length` sources name.
  template <class Payload, class PayloadOf>
  __device__ void store(Keyed<Key, Payload> output, u32 begin, u32 length, PayloadOf payload_of) const {
    Payload payloads[Tile::ITEMS];
    Tile::striped(length, [&](u32 i, u32 place) { payloads[i] = payload_of(sources[place]); });
    Tile::striped(length, [&](u32 i, u32 place) { output.store(begin + place, keys[sources[place]], payloads[i]); });
  }
};
