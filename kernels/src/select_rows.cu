// Keeps the rows that pass a predicate, or those that start a run of equal keys, in one pass.
#include "block/items.cuh"
#include "block/prefetch.cuh"
#include "block/scan.cuh"
#include "common/aggregate.cuh"
#include "device/look_back.cuh"

// `continues` says that the first row is within a run that began before this input.
template <class Test, class Payload, bool IS_UNIQUE, u32 THREADS, u32 ITEMS, u32 BLOCKS, class Key = typename Test::Key>
__global__ __launch_bounds__(THREADS, BLOCKS) void select_rows(Keyed<Key, Payload> input, u32 continues,
                                                               TileStatus<u32>* statuses, Keyed<Key, Payload> output) {
  using Tile = Items<THREADS, ITEMS>;
  auto& staged = dynamic_shared<StagedRows<Key, Payload, Tile::TILE>>();
  const u32 rows = input.length.get(), last = last_tile(rows, Tile::TILE);
  if (blockIdx.x > last) return;
  const u32 begin = blockIdx.x * Tile::TILE, length = Tile::length(begin, rows);

  Key keys[ITEMS] = {};
  Payload payloads[ITEMS];
  Tile::warp_striped(length, [&](u32 i, u32 place) { keys[i] = input.keys[u64(begin) + place]; });
  Tile::warp_striped(length, [&](u32 i, u32 place) { payloads[i] = input.payload(begin + place); });
  prefetch_later_tile<Tile>(input, begin, rows);
  u32 kept = 0;
  if constexpr (IS_UNIQUE) {
    kept = flag_changes<Test, Tile>(keys, begin, length, [&](u32 row) { return input.keys[row]; });
    kept |= begin + threadIdx.x == 0 && length > 0 && !continues;
  } else {
    Tile::warp_striped(length, [&](u32 i, u32) { kept |= u32(Test::holds(keys[i])) << i; });
  }

  const Prefix prefix = block_exclusive_sum(__popc(kept));
  const auto earlier_tiles = look_back<WrappingSum<u32>>(statuses, prefix.total);
  const u32 before_warp = from_lane(prefix.before, 0);
  compact<ITEMS>(kept, [&](u32 i, u32 place) { staged.put(before_warp + place, keys[i], payloads[i]); });
  const u32 before = earlier_tiles.total_before();
  if (blockIdx.x == last && threadIdx.x == 0) *output.length.count = before + prefix.total;
  Tile::outgoing(before, prefix.total,
                 [&](u32 row) { output.store(before + row, staged.keys[row], staged.payload(row)); });
}
