// Where to cut two sorted sequences so that the parts are independent. Mirrors
// operators/src/sorted/merge/path.rs. Whatever the keys and the order do, every read is in bounds.
#pragma once

#include "common/integers.cuh"

// So many rows of each side come before it.
struct alignas(8) Cut {
  u32 left;
  u32 right;

  __device__ u32 rows() const { return left + right; }
};

template <class Key>
struct Sides {
  const Key* left;
  u32 left_rows;
  const Key* right;
  u32 right_rows;

  // The left's share of the first `rows` of any merge lies between these.
  __device__ u32 fewest_left(u32 rows) const { return rows - min(rows, right_rows); }
  __device__ u32 most_left(u32 rows) const { return min(rows, left_rows); }
};

// A merge takes the left on ties.
template <class Order, class Key>
__device__ bool takes_left_first(Sides<Key> sides, u32 left, u32 right) {
  return !Order::holds(sides.right[right], sides.left[left]);
}

// The first index in a range at which a condition stops holding.
template <class Holds>
__device__ u32 partition_point(u32 low, u32 high, Holds holds) {
  while (low < high) {
    const u32 middle = low + (high - low) / 2;
    if (holds(middle)) low = middle + 1;
    else high = middle;
  }
  return low;
}

// The same from 0, in few steps if the answer is small, as the length of a run mostly is.
template <class Holds>
__device__ u32 count_while(u32 limit, Holds holds) {
  u32 low = 0, probe = 0;
  for (; probe < limit && holds(probe); probe = 2 * probe + 1) low = probe + 1;
  return partition_point(low, min(probe, limit), holds);
}

// After the first `rows` rows of a merge. A search in global memory starts at round indices, so that
// its neighbours read the same keys and the cache serves most.
template <class Order, bool IS_GLOBAL = false, class Key>
__device__ Cut merge_path(Sides<Key> sides, u32 rows) {
  u32 low = sides.fewest_left(rows), high = sides.most_left(rows);
  while (IS_GLOBAL && high > low + 1024) {
    const u32 round = ~0u << (28 - __clz(high - low)), left = (low + high) / 2 & round,
              right = (rows - 1 - left) & round;
    if (takes_left_first<Order>(sides, left, right)) low = left + 1;
    else high = rows - 1 - right;
  }
  const u32 left = partition_point(low, high, [&](u32 i) { return takes_left_first<Order>(sides, i, rows - 1 - i); });
  return {left, rows - left};
}

// The same, given the cuts that it lies between. Where the sides interleave evenly it is close to the
// straight line between those, so the search starts there, and widens its reach with each step.
template <class Order, class Key>
__device__ Cut merge_path_between(Sides<Key> sides, u32 rows, Cut from, Cut to) {
  constexpr u32 FIRST_REACH = 32, WIDEST_REACH = 1 << 30;
  const float part = __fdividef(rows - from.rows(), max(to.rows() - from.rows(), 1u));
  u32 low = sides.fewest_left(rows), high = sides.most_left(rows);
  const u32 guess = max(low, min(from.left + u32(part * (to.left - from.left)), high - 1));
  for (u32 reach = 0; low < high; reach = min(max(2 * reach, FIRST_REACH), WIDEST_REACH)) {
    const u32 left = max(guess - min(guess, reach), min(low + (high - low) / 2, guess + reach));
    if (takes_left_first<Order>(sides, left, rows - 1 - left)) low = left + 1;
    else high = left;
  }
  return {low, rows - low};
}

// Moves a merge's cut so that the i-th copy of a key is on the same side of it in both sequences.
// That may put one more row before it.
template <class Order, class Key>
__device__ Cut balance(Sides<Key> sides, Cut cut) {
  if (cut.right == sides.right_rows) return cut;
  const Key key = sides.right[cut.right];
  const u32 left_copies =
      count_while(cut.left, [&](u32 i) { return !Order::holds(sides.left[cut.left - 1 - i], key); });
  const u32 right_copies = count_while(min(cut.right, left_copies),
                                       [&](u32 i) { return !Order::holds(sides.right[cut.right - 1 - i], key); });
  const u32 pairs = (left_copies + right_copies + 1) / 2;
  const u32 more = count_while(min(pairs - right_copies, sides.right_rows - cut.right),
                               [&](u32 i) { return !Order::holds(key, sides.right[cut.right + i]); });
  return {cut.left - min(left_copies - pairs, more), cut.right + more};
}
