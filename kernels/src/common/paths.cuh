// Where to cut two sorted sequences so that the parts are independent. Mirrors
// operators/src/merge/path.rs. Whatever the keys and the order do, every read is in bounds.
#pragma once

#include "common/integers.cuh"

// So many rows of each side come before it.
struct alignas(8) Cut {
  u32 left;
  u32 right;
};

template <class Key>
struct Sides {
  const Key* left;
  u32 left_rows;
  const Key* right;
  u32 right_rows;
};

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

// After the first `rows` rows of a merge that takes the left on ties.
template <class Order, class Key>
__device__ Cut merge_path(Sides<Key> sides, u32 rows) {
  const auto is_taken = [&](u32 i) { return !Order::holds(sides.right[rows - 1 - i], sides.left[i]); };
  const u32 left = partition_point(rows - min(rows, sides.right_rows), min(rows, sides.left_rows), is_taken);
  return {left, rows - left};
}

// After `rows` rows or one more, with the i-th copy of a key on the same side of the cut in both.
template <class Order, class Key>
__device__ Cut balanced_path(Sides<Key> sides, u32 rows) {
  const Cut cut = merge_path<Order>(sides, rows);
  if (cut.right == sides.right_rows) return cut;
  const Key key = sides.right[cut.right];
  const u32 left_copies = count_while(cut.left, [&](u32 i) { return !Order::holds(sides.left[cut.left - 1 - i], key); });
  const u32 right_copies =
      count_while(min(cut.right, left_copies), [&](u32 i) { return !Order::holds(sides.right[cut.right - 1 - i], key); });
  const u32 pairs = (left_copies + right_copies + 1) / 2;
  const u32 more = count_while(min(pairs - right_copies, sides.right_rows - cut.right),
                               [&](u32 i) { return !Order::holds(key, sides.right[cut.right + i]); });
  return {cut.left - min(left_copies - pairs, more), cut.right + more};
}
