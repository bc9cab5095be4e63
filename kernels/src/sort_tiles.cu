// The start of a merge sort: a block sorts one tile, stably. The order sees only real rows.
#include "block/merge.cuh"
#include "common/order.cuh"

template <class T>
__device__ void swap_if(bool condition, T& a, T& b) {
  const T first = condition ? b : a;
  b = condition ? a : b;
  a = first;
}

template <class Order, class Payload, u32 THREADS, u32 ITEMS, u32 BLOCKS, class Key = typename Order::Key>
__global__ __launch_bounds__(THREADS, BLOCKS) void sort_tiles(Keyed<Key, Payload> input, Keyed<Key, Payload> output) {
  using Tile = Items<THREADS, ITEMS>;
  auto& tile = dynamic_shared<MergeTile<Key, Payload, Tile>>();
  const u32 begin = blockIdx.x * Tile::TILE, length = Tile::length(begin, input.length.get());
  if (length == 0) return;
  VectorCopies<THREADS> copies;
  const Key* loaded = tile.start_loading(copies, {input.keys + begin, length, input.keys, 0}).left;
  copies.finish();

  const u32 first = threadIdx.x * ITEMS;
  Key keys[ITEMS];
  u32 sources[ITEMS];
#pragma unroll
  for (u32 i = 0; i < ITEMS; ++i) keys[i] = loaded[min(first + i, length)], sources[i] = first + i;
  __syncthreads();
  if (threadIdx.x == 0) tile.keys[length] = keys[0];
  // Exchanging only neighbours keeps ties in order.
#pragma unroll
  for (u32 round = 0; round < ITEMS; ++round) {
#pragma unroll
    for (u32 i = round % 2 + 1; i < ITEMS; i += 2) {
      const bool is_less = (first + i < length) & Order::holds(keys[i], keys[i - 1]);
      swap_if(is_less, keys[i - 1], keys[i]);
      swap_if(is_less, sources[i - 1], sources[i]);
    }
  }

  for (u32 group = 2;; group *= 2) {
    Tile::blocked(length, [&](u32 i, u32 place) { tile.keys[place] = keys[i], tile.set_source(place, sources[i]); });
    __syncthreads();
    const u32 run = group / 2 * ITEMS;
    if (run >= length) break;
    const u32 start = min((threadIdx.x & -group) * ITEMS, length), middle = min(start + run, length),
              end = min(middle + run, length);
    const Sides<Key> sides{tile.keys + start, middle - start, tile.keys + middle, end - middle};
    Merger<Order> merger(tile.keys, sides, merge_path<Order>(sides, min(first, length) - start));
    Tile::blocked(length, [&](u32 i, u32) { sources[i] = tile.source(merger.next(keys[i])); });
    __syncthreads();
  }
  tile.store(output, begin, length, [&](u32 source) { return input.payload(begin + source); });
}
