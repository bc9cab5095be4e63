// The start of a merge sort: a block sorts one tile, stably. The order sees only real rows.
#include "block/merge.cuh"
#include "common/order.cuh"

template <class Order, class Payload, u32 THREADS, u32 ITEMS, u32 BLOCKS, class Key = typename Order::Key>
__global__ __launch_bounds__(THREADS, BLOCKS) void sort_tiles(Keyed<Key, Payload> input, Keyed<Key, Payload> output) {
  using Tile = Items<THREADS, ITEMS>;
  auto& tile = dynamic_shared<MergeTile<Key, Tile>>();
  const u32 begin = blockIdx.x * Tile::TILE, length = Tile::length(begin, input.length.get());
  if (length == 0) return;
  tile.load({input.keys + begin, length, input.keys, 0});

  const u32 first = threadIdx.x * ITEMS;
  const auto for_each_mine = [&](auto visit) { for_each_place<Tile::TILE, ITEMS, 1>(first, length, visit); };
  Key keys[ITEMS];
  u32 sources[ITEMS];
  for_each_mine([&](u32 i, u32 place) { keys[i] = tile.keys[place], sources[i] = place; });
  // Exchanging only neighbours keeps ties in order.
#pragma unroll
  for (u32 round = 0; round < ITEMS; ++round) {
#pragma unroll
    for (u32 i = round % 2 + 1; i < ITEMS; i += 2) {
      if (first + i >= length || !Order::holds(keys[i], keys[i - 1])) continue;
      const Key key = keys[i];
      const u32 source = sources[i];
      keys[i] = keys[i - 1], sources[i] = sources[i - 1];
      keys[i - 1] = key, sources[i - 1] = source;
    }
  }

  for (u32 group = 2;; group *= 2) {
    for_each_mine([&](u32 i, u32 place) {
      tile.keys[place] = keys[i];
      if constexpr (IS_CARRIED<Payload>) tile.sources[place] = sources[i];
    });
    __syncthreads();
    const u32 run = group / 2 * ITEMS;
    if (run >= length) break;
    const u32 start = min((threadIdx.x & -group) * ITEMS, length), middle = min(start + run, length), end = min(middle + run, length);
    const Sides<Key> sides{tile.keys + start, middle - start, tile.keys + middle, end - middle};
    const Cut cut = merge_path<Order>(sides, min(first, length) - start);
    Merger<Order> merger{tile.keys, start + cut.left, middle, middle + cut.right, end};
    for_each_mine([&](u32 i, u32) { sources[i] = tile.sources[merger.next(keys[i])]; });
    __syncthreads();
  }

  Payload payloads[ITEMS];
  Tile::striped(length, [&](u32 i, u32 place) { payloads[i] = input.payload(begin + tile.sources[place]); });
  Tile::striped(length, [&](u32 i, u32 place) { output.store(begin + place, tile.keys[place], payloads[i]); });
}
