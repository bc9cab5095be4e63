// A set operation on sorted multisets, in one pass. The i-th copies of a key on the two sides form a
// pair, and the operation is which of these it keeps: lone left rows, lone right rows, pairs.
#include "block/merge.cuh"
#include "block/prefetch.cuh"
#include "block/scan.cuh"
#include "common/aggregate.cuh"
#include "device/look_back.cuh"
#include "device/merges.cuh"

// A bit for each step of one thread.
struct Steps {
  u32 kept = 0, left = 0, right = 0;
};

template <bool KEEPS_LEFT, bool KEEPS_RIGHT, bool KEEPS_PAIRS, bool IS_CHECKED, class Order, class Key, u32 ITEMS>
__device__ Steps take_steps(Merger<Order> merger, Key (&keys)[ITEMS]) {
  Steps steps;
#pragma unroll
  for (u32 i = 0; i < ITEMS; ++i) {
    const bool takes_left = merger.goes_on() & !merger.template right_is_less<IS_CHECKED>();
    const bool takes_right = merger.goes_on() & !merger.template left_is_less<IS_CHECKED>();
    if ((KEEPS_LEFT & takes_left & !takes_right) | (KEEPS_RIGHT & takes_right & !takes_left) |
        (KEEPS_PAIRS & takes_left & takes_right))
      steps.kept |= 1u << i;
    keys[i] = KEEPS_RIGHT & !takes_left ? merger.right_key : merger.left_key;
    if (takes_left) steps.left |= 1u << i, merger.pass_left();
    if (takes_right) steps.right |= 1u << i, merger.pass_right();
  }
  return steps;
}

template <class Tile, class Key>
__device__ void prefetch_later_sides(const Merge<Key>& merge, const Cut* cuts, u32 last) {
  const u32 ahead = blockIdx.x + prefetch_distance<sizeof(Key)>() / Tile::TILE;
  if (ahead >= last) return;
  const auto later = merge.between(cuts[ahead], cuts[ahead + 1]);
  prefetch<Tile::THREADS>(later.left, min(later.left_rows, Tile::TILE));
  prefetch<Tile::THREADS>(later.right, min(later.right_rows, Tile::TILE));
}

// Tiles are cut one row short, since a pair may straddle a cut. An output of no capacity only counts.
template <class Order, class Payload, bool KEEPS_LEFT, bool KEEPS_RIGHT, bool KEEPS_PAIRS, u32 THREADS, u32 ITEMS,
          u32 BLOCKS, class Key = typename Order::Key>
__global__ __launch_bounds__(THREADS, BLOCKS) void combine_sets(Merges<Key, Payload> merges, const Cut* cuts,
                                                                TileStatus<u32>* statuses, Keyed<Key, Payload> output) {
  using Tile = Items<THREADS, ITEMS>;
  auto& tile = dynamic_shared<MergeTile<Key, Payload, Tile>>();
  const auto merge = merges.at(0);
  const u32 last = last_tile(merge.rows(), Tile::TILE - 1);
  if (blockIdx.x > last) return;

  const Cut from = blockIdx.x == 0 ? Cut{0, 0} : cuts[blockIdx.x];
  const Cut to = blockIdx.x == last ? Cut{merge.sides.left_rows, merge.sides.right_rows} : cuts[blockIdx.x + 1];
  // The cuts of unsorted input may cross.
  const u32 left_rows = min(max(to.left, from.left) - from.left, Tile::TILE);
  const u32 length = min(left_rows + max(to.right, from.right) - from.right, Tile::TILE);

  Key keys[ITEMS];
  Cut mine{};
  Steps steps;
  if (length > 0) {
    const Cut end{from.left + left_rows, from.right + length - left_rows};
    // On unsorted input, steps without checks could part a key from its payload.
    const bool has_followers = !IS_CARRIED<Payload> && end.left + tile.FOLLOWERS <= merge.sides.left_rows &&
                               end.right + tile.FOLLOWERS <= merge.sides.right_rows;
    VectorCopies<THREADS> copies;
    const auto sides = tile.start_loading(copies, merge.between(from, end), has_followers);
    prefetch_later_sides<Tile>(merge, cuts, last);
    copies.finish();
    const Cut whole{sides.left_rows, sides.right_rows};
    mine = balance<Order>(sides, merge_path_between<Order>(sides, min(threadIdx.x * ITEMS, length), {0, 0}, whole));
    const Merger<Order> merger(tile.keys, sides, mine, min((threadIdx.x + 1) * ITEMS, length) - mine.rows());
    steps = has_followers ? take_steps<KEEPS_LEFT, KEEPS_RIGHT, KEEPS_PAIRS, false>(merger, keys)
                          : take_steps<KEEPS_LEFT, KEEPS_RIGHT, KEEPS_PAIRS, true>(merger, keys);
  }

  const Prefix prefix = block_exclusive_sum(__popc(steps.kept));
  const auto earlier_tiles = look_back<WrappingSum<u32>>(statuses, prefix.total);
  u32 place = prefix.before;
#pragma unroll
  for (u32 i = 0; i < ITEMS; ++i) {
    if (~steps.kept >> i & 1) continue;
    const u32 earlier = (1u << i) - 1;
    tile.set_source(place, steps.left >> i & 1 ? mine.left + __popc(steps.left & earlier)
                                               : left_rows + mine.right + __popc(steps.right & earlier));
    tile.keys[place++] = keys[i];
  }
  const u32 begin = earlier_tiles.total_before(), capacity = output.length.capacity;
  if (blockIdx.x == last && threadIdx.x == 0) *output.length.count = begin + prefix.total;
  tile.store(output, begin, min(prefix.total, capacity - min(begin, capacity)),
             [&](u32 source) { return merges.payload(merge, from, left_rows, source); });
}
