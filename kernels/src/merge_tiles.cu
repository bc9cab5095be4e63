// Merges sorted sequences, taking the left on ties. A block makes one tile of the output. An output
// of no capacity only counts.
#include "block/merge.cuh"
#include "common/order.cuh"
#include "device/merges.cuh"

template <class Order, class Payload, u32 THREADS, u32 ITEMS, u32 BLOCKS, class Key = typename Order::Key>
__global__ __launch_bounds__(THREADS, BLOCKS) void merge_tiles(Merges<Key, Payload> merges, const Cut* cuts,
                                                               Keyed<Key, Payload> output) {
  using Tile = Items<THREADS, ITEMS>;
  auto& tile = dynamic_shared<MergeTile<Key, Payload, Tile>>();
  const u32 begin = blockIdx.x * Tile::TILE, length = Tile::length(begin, merges.rows());
  if (begin + threadIdx.x == 0 && output.length.count) *output.length.count = merges.rows();
  if (length == 0 || output.length.capacity == 0) return;

  const auto merge = merges.at(begin);
  const Cut from = cuts[blockIdx.x];
  const bool is_last = begin + length == merge.left_begin + merge.rows();
  // The cuts of unsorted input may cross. The clamps then still give `length` real rows.
  const u32 wanted = max(is_last ? merge.sides.left_rows : cuts[blockIdx.x + 1].left, from.left) - from.left;
  const u32 left_rows = max(min(wanted, length), length - min(length, merge.sides.right_rows - from.right));
  const Cut to{from.left + left_rows, from.right + length - left_rows};
  VectorCopies<THREADS> copies;
  const auto sides = tile.start_loading(copies, merge.between(from, to));
  copies.finish();

  const Cut mine = merge_path<Order>(sides, min(threadIdx.x * ITEMS, length));
  Merger<Order> merger(tile.keys, sides, mine);
  Key keys[ITEMS];
  Tile::blocked(length, [&](u32 i, u32 place) { tile.set_source(place, merger.next(keys[i])); });
  __syncthreads();
  Tile::blocked(length, [&](u32 i, u32 place) { tile.keys[place] = keys[i]; });
  __syncthreads();
  tile.store(output, begin, length, [&](u32 source) {
    const Key* key = tile.keys + source;
    return merges.payload(merge, from, left_rows, key < sides.right ? key - sides.left : key - sides.right + left_rows);
  });
}
