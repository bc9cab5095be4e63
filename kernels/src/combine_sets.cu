// A set operation on sorted multisets, in one pass. The i-th copies of a key on the two sides form a
// pair, and the operation is which of these it keeps: lone left rows, lone right rows, pairs.
#include "block/merge.cuh"
#include "block/scan.cuh"
#include "common/aggregate.cuh"
#include "device/look_back.cuh"
#include "device/merges.cuh"

// Tiles are cut one row short, since a pair may straddle a cut. An output of no capacity only counts.
template <class Order, class Payload, bool KEEPS_LEFT, bool KEEPS_RIGHT, bool KEEPS_PAIRS, u32 THREADS, u32 ITEMS, u32 BLOCKS,
          class Key = typename Order::Key>
__global__ __launch_bounds__(THREADS, BLOCKS) void combine_sets(Merges<Key, Payload> merges, const Cut* cuts,
                                                                TileStatus<u32>* statuses, Keyed<Key, Payload> output) {
  using Tile = Items<THREADS, ITEMS>;
  auto& tile = dynamic_shared<MergeTile<Key, Tile>>();
  const auto merge = merges.at(0);
  const u32 last = last_tile(merge.rows(), Tile::TILE - 1);
  if (blockIdx.x > last) return;

  const Cut from = blockIdx.x == 0 ? Cut{0, 0} : cuts[blockIdx.x];
  const Cut to = blockIdx.x == last ? Cut{merge.sides.left_rows, merge.sides.right_rows} : cuts[blockIdx.x + 1];
  // The cuts of unsorted input may cross.
  const u32 left_rows = min(max(to.left, from.left) - from.left, Tile::TILE);
  const u32 length = min(left_rows + max(to.right, from.right) - from.right, Tile::TILE);
  const auto sides = tile.load(merge.between(from, {from.left + left_rows, from.right + length - left_rows}));

  const Cut mine = balanced_path<Order>(sides, min(threadIdx.x * ITEMS, length));
  Merger<Order> walk{tile.keys, mine.left, left_rows, left_rows + mine.right, length};
  const u32 stop = left_rows + min((threadIdx.x + 1) * ITEMS, length);
  // One bit for each step is enough to walk the same way again.
  u32 left_steps = 0, right_steps = 0;
#pragma unroll
  for (u32 i = 0; i < ITEMS; ++i) {
    if (walk.left + walk.right >= stop) break;
    const bool left_is_less = walk.left_is_less(), right_is_less = !left_is_less && walk.right_is_less();
    if (!right_is_less) left_steps |= 1u << i, walk.left_key = tile.keys[++walk.left];
    if (!left_is_less) right_steps |= 1u << i, walk.right_key = tile.keys[++walk.right];
  }
  const u32 kept = (KEEPS_LEFT ? left_steps & ~right_steps : 0) | (KEEPS_RIGHT ? right_steps & ~left_steps : 0) |
                   (KEEPS_PAIRS ? left_steps & right_steps : 0);

  const Prefix prefix = block_exclusive_sum(__popc(kept));
  const u32 capacity = output.length.capacity;
  for (u32 rest = capacity > 0 ? kept : 0, place = prefix.before; rest != 0; rest &= rest - 1) {
    const u32 step = rest & -rest;
    tile.sources[place++] = left_steps & step ? mine.left + __popc(left_steps & (step - 1))
                                              : left_rows + mine.right + __popc(right_steps & (step - 1));
  }
  const u32 begin = look_back<Sum<u32>>(statuses, prefix.total);
  if (blockIdx.x == last && threadIdx.x == 0) *output.length.count = begin + prefix.total;
  tile.store(output, begin, min(prefix.total, capacity - min(begin, capacity)),
             [&](u32 source) { return merges.payload(merge, from, left_rows, source); });
}
