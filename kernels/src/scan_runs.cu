// Scans or reduces one column over runs of equal keys, in one pass. With no keys, all is one run.
#include "block/items.cuh"
#include "block/prefetch.cuh"
#include "block/runs.cuh"
#include "common/aggregate.cuh"
#include "device/look_back.cuh"

enum Mode { REDUCE, INCLUSIVE, EXCLUSIVE };

// What a scan's neighbouring morsels need. It must start as zero. Mirrors `Ends` in
// operators/src/by_key/phase.rs.
struct Ends {
  u64 last_total;
  u32 rows_after_first_run;
  u32 unused;
};

template <class Key, class Value, u32 TILE>
struct ScanTile {
  Value values[TILE];
  Key head_keys[TILE];  // Only a reduce has room for these.
};

// A head is a row whose key differs from that before it, so the first row is none. A reduce writes
// keys only if `output` has them.
template <class Key, class Aggregate, Mode MODE, bool IS_REVERSED, u32 THREADS, u32 ITEMS, u32 BLOCKS,
          class Value = typename Aggregate::Value>
__global__ __launch_bounds__(THREADS, BLOCKS) void scan_runs(Keyed<Key, Value> input, TileStatus<Runs<Value>>* statuses,
                                                             Keyed<Key, Value> output, Ends* ends) {
  using Tile = Items<THREADS, ITEMS>;
  using Monoid = OverRuns<Aggregate>;
  auto& tile = dynamic_shared<ScanTile<Key, Value, Tile::TILE>>();
  const u32 rows = input.length.get(), last = last_tile(rows, Tile::TILE);
  if (blockIdx.x > last) return;
  const u32 begin = blockIdx.x * Tile::TILE, length = Tile::length(begin, rows), first = threadIdx.x * ITEMS;
  const auto row_at = [&](u64 position) { return IS_REVERSED ? rows - 1 - position : position; };

  Value values[ITEMS];
  for (Value& value : values) value = Aggregate::identity();
  Tile::warp_striped(length, [&](u32 i, u32 place) { values[i] = input.payloads[row_at(u64(begin) + place)]; });
  Key keys[ITEMS] = {};
  const auto key_at = [&](u64 position) { return input.keys[row_at(position)]; };
  if constexpr (IS_CARRIED<Key>)
    Tile::warp_striped(length, [&](u32 i, u32 place) { keys[i] = key_at(u64(begin) + place); });
  prefetch_later_tile<Tile, IS_REVERSED>(input, begin, rows);
  u32 striped_heads = 0, heads = 0;
  if constexpr (IS_CARRIED<Key>) {
    striped_heads = flag_changes<SameBits<Key>, Tile>(keys, begin, length, key_at);
    heads = blocked_flags<ITEMS>(striped_heads);
  }
  Tile::warp_striped(Tile::TILE, [&](u32 i, u32 place) { tile.values[place] = values[i]; });
  __syncwarp();

  Value open_total = Aggregate::identity();
#pragma unroll
  for (u32 i = 0; i < ITEMS; ++i) {
    values[i] = tile.values[first + i];
    open_total = heads >> i & 1 ? values[i] : Aggregate::combine(open_total, values[i]);
  }
  Runs<Value> in_tile;
  const auto before_thread =
      block_exclusive_scan<Monoid, THREADS>(Runs<Value>{open_total, u32(__popc(heads))}, in_tile);
  const auto earlier_tiles = look_back<Monoid>(statuses, in_tile, MODE != REDUCE && in_tile.heads > 0);

  // Earlier tiles add to only one of a reduce's totals, so it can wait for them later.
  open_total =
      (MODE == REDUCE ? before_thread : Monoid::combine(earlier_tiles.total_before(), before_thread)).open_total;
  u32 head = before_thread.heads;
#pragma unroll
  for (u32 i = 0; i < ITEMS; ++i) {
    const bool is_head = heads >> i & 1;
    if (MODE == REDUCE && is_head) tile.values[head++] = open_total;
    if (MODE == EXCLUSIVE) tile.values[first + i] = is_head ? Aggregate::identity() : open_total;
    open_total = is_head ? values[i] : Aggregate::combine(open_total, values[i]);
    if (MODE == INCLUSIVE) tile.values[first + i] = open_total;
  }

  const bool is_last_thread = blockIdx.x == last && threadIdx.x == THREADS - 1;
  if constexpr (MODE == REDUCE) {
    const u32 before_warp = from_lane(before_thread.heads, 0);
    compact<ITEMS>(striped_heads, [&](u32 i, u32 place) { tile.head_keys[before_warp + place] = keys[i]; });
    const auto before = earlier_tiles.total_before(), all = Monoid::combine(before, in_tile);
    // A head ends one run and starts the next.
    Tile::outgoing(before.heads, in_tile.heads, [&](u32 i) {
      output.payloads[before.heads + i] =
          i == 0 ? Aggregate::combine(before.open_total, tile.values[0]) : tile.values[i];
    });
    if (output.keys)
      Tile::outgoing(before.heads + 1, in_tile.heads,
                     [&](u32 i) { output.keys[before.heads + 1 + i] = tile.head_keys[i]; });
    if (!is_last_thread) return;
    *output.length.count = rows > 0 ? all.heads + 1 : 0;
    if (rows > 0) output.payloads[all.heads] = all.open_total;
    if (rows > 0 && output.keys) output.keys[0] = input.keys[0];
  } else {
    __syncwarp();
    Tile::warp_striped(length,
                       [&](u32, u32 place) { output.payloads[row_at(u64(begin) + place)] = tile.values[place]; });
    if (heads != 0 && before_thread.heads == 0)
      atomicMax(&ends->rows_after_first_run, rows - (begin + first + __ffs(heads) - 1));
    if (is_last_thread) memcpy(&ends->last_total, &open_total, sizeof(Value));
  }
}
