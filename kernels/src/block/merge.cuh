// A tile of two sorted sequences in shared memory. Threads merge keys into registers and put them
// back in order. Payloads stay where they are, until each row's source names the one to fetch.
#pragma once

#include "block/items.cuh"
#include "block/vector_copy.cuh"
#include "common/paths.cuh"

// Walks two ranges of one array. A real key must follow each, so that a step needs no branch.
template <class Order, class Key = typename Order::Key>
class Merger {
 public:
  // From a cut, for so many rows.
  __device__ Merger(const Key* keys, Sides<Key> sides, Cut from, u32 rows = 0)
      : keys_(keys),
        left_(offset(sides.left + from.left)),
        left_end_(offset(sides.left + sides.left_rows)),
        right_(offset(sides.right + from.right)),
        right_end_(offset(sides.right + sides.right_rows)),
        stop_(left_ + right_ + rows * sizeof(Key)) {}

  __device__ bool goes_on() const { return left_ + right_ < stop_; }

  // Checks are needless if each range is followed by the keys that do follow it in a sorted sequence.
  template <bool IS_CHECKED = true>
  __device__ bool right_is_less() const {
    const bool is_less = Order::holds(right_key, left_key);
    return IS_CHECKED ? (right_ < right_end_) & ((left_ >= left_end_) | is_less) : is_less;
  }

  template <bool IS_CHECKED>
  __device__ bool left_is_less() const {
    const bool is_less = Order::holds(left_key, right_key);
    return IS_CHECKED ? (left_ < left_end_) & ((right_ >= right_end_) | is_less) : is_less;
  }

  __device__ void pass_left() { left_key = at(left_ += sizeof(Key)); }
  __device__ void pass_right() { right_key = at(right_ += sizeof(Key)); }

  // The index in the array of the merge's next row. One must be left.
  __device__ u32 next(Key& key) {
    const bool is_right = right_is_less();
    const u32 source = is_right ? right_ : left_;
    key = is_right ? right_key : left_key;
    const Key following = at(source + sizeof(Key));
    if (is_right) right_key = following, right_ += sizeof(Key);
    else left_key = following, left_ += sizeof(Key);
    return source / sizeof(Key);
  }

 private:
  __device__ u32 offset(const Key* key) const { return u32(key - keys_) * sizeof(Key); }
  __device__ Key at(u32 offset) const {
    return *reinterpret_cast<const Key*>(reinterpret_cast<const u8*>(keys_) + offset);
  }

  const Key* keys_;
  u32 left_, left_end_, right_, right_end_, stop_;  // In bytes, which saves each step a multiplication.

 public:
  Key left_key = at(left_), right_key = at(right_);
};

// Mirrored by `Tiling::new` in operators/src/sorted/merge/gpu.rs.
template <class Key, class Payload, class Tile>
struct MergeTile {
  // As many as a thread could reach beyond a side, if it took steps without checks on unsorted input.
  static constexpr u32 FOLLOWERS = Tile::ITEMS + 1;

  Key keys[Tile::TILE + 2 * (FOLLOWERS + PER_VECTOR<Key> - 1)];
  u16 sources[IS_CARRIED<Payload> ? Tile::TILE : 1];

  // Loads at least one row in all, and behind each side either its followers or else any one real key.
  __device__ Sides<Key> start_loading(VectorCopies<Tile::THREADS>& copies, Sides<Key> sides,
                                      bool has_followers = false) {
    const u32 left = place_in_vector(sides.left), free = left + sides.left_rows + FOLLOWERS;
    const u32 right = free + (place_in_vector(sides.right) - free) % PER_VECTOR<Key>;
    copies.start(keys + left, sides.left, sides.left_rows + has_followers * FOLLOWERS);
    copies.start(keys + right, sides.right, sides.right_rows + has_followers * FOLLOWERS);
    if (!has_followers && threadIdx.x == 0)
      keys[left + sides.left_rows] = keys[right + sides.right_rows] = *(sides.left_rows > 0 ? sides.left : sides.right);
    return {keys + left, sides.left_rows, keys + right, sides.right_rows};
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
    Tile::outgoing(begin, length, [&](u32 place) { to[place] = keys[place]; });
    if constexpr (IS_CARRIED<Payload>)
      Tile::striped(length, [&](u32 i, u32 place) { output.payloads[u64(begin) + place] = payloads[i]; });
  }
};
