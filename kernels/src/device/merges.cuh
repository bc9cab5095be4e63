// The merges of one launch: of two inputs, or of each two neighbouring runs of one input.
#pragma once

#include "common/keyed.cuh"
#include "common/paths.cuh"

template <class Key>
struct Merge {
  Sides<Key> sides;
  u32 left_begin;  // Also where its output begins.
  u32 right_begin;

  __device__ u32 rows() const { return sides.left_rows + sides.right_rows; }

  __device__ Sides<Key> between(Cut from, Cut to) const {
    return {sides.left + from.left, to.left - from.left, sides.right + from.right, to.right - from.right};
  }
};

// Mirrors `Merges` in operators/src/sorted/merge/gpu.rs.
template <class Key, class Payload>
struct Merges {
  Keyed<Key, Payload> left, right;
  u64 run_rows;  // A multiple of the tile, with `left` and `right` the same. Or 0, for two inputs.

  __device__ u32 rows() const { return left.length.get() + (run_rows == 0 ? right.length.get() : 0); }

  // The one that makes this row of the output.
  __device__ Merge<Key> at(u32 row) const {
    const u32 rows = left.length.get(), run = run_rows;
    if (run == 0) return {{left.keys, rows, right.keys, right.length.get()}, 0, 0};
    const u32 begin = row - row % (2 * run), middle = min(rows, begin + run);
    return {{left.keys + begin, middle - begin, left.keys + middle, min(run, rows - middle)}, begin, middle};
  }

  // The payload of row `source` of a tile that holds `left_rows` of the left and then the right's.
  __device__ Payload payload(const Merge<Key>& merge, Cut from, u32 left_rows, u32 source) const {
    return source < left_rows ? left.payload(merge.left_begin + from.left + source)
                              : right.payload(merge.right_begin + from.right + source - left_rows);
  }
};
static_assert(sizeof(Merges<u32, u32>) == 88);
