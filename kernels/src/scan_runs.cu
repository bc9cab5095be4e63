// Scans or reduces one column over runs of equal keys, in one pass. With no keys, all is one run.
#include "block/items.cuh"
#include "block/prefetch.cuh"
#include "block/runs.cuh"
#include "common/aggregate.cuh"
#include "device/look_back.cuh"

enum Mode { REDUCE, INCLUSIVE, EXCLUSIVE };

// Where a total did not fit the output. One in a run that another morsel may share is not final.
enum Overflow : u32 { AT_EDGE = 1, INSIDE = 2 };

// What the neighbouring morsels need. It must start as zero. Mirrors `Ends` in operators/src/sorted/by_key/ends.rs.
struct Ends {
  Total first_total;
  Total last_total;
  u32 rows_after_first_run;
  u32 overflows;
};
static_assert(sizeof(Ends) == 56);

template <class Key, class Fold, u32 TILE>
struct ScanTile {
  union {
    typename Fold::Input input;
    typename Fold::Output output;
  } slots[TILE];
  Key head_keys[TILE];  // Only a reduce has room for these.
};

// The bits below the lowest that is set, or all if none is.
__device__ inline u32 before_first(u32 flags) { return (flags & -flags) - 1; }

// A head is a row whose key differs from that before it, so the first row is none. A reduce writes
// keys only if `output` has them. A scan without keys goes on from `carry`.
template <class Key, class Fold, Mode MODE, bool IS_REVERSED, u32 THREADS, u32 ITEMS, u32 BLOCKS,
          class Input = typename Fold::Input, class Value = typename Fold::Value>
__global__ __launch_bounds__(THREADS, BLOCKS) void scan_runs(Keyed<Key, Input> input, Total carry,
                                                             TileStatus<Runs<Value>>* statuses,
                                                             Keyed<Key, typename Fold::Output> output, Ends* ends) {
  using Tile = Items<THREADS, ITEMS>;
  using Monoid = OverRuns<Fold>;
  auto& tile = dynamic_shared<ScanTile<Key, Fold, Tile::TILE>>();
  const u32 rows = input.length.get(), last = last_tile(rows, Tile::TILE);
  if (blockIdx.x > last) return;
  const u32 begin = blockIdx.x * Tile::TILE, length = Tile::length(begin, rows), first = threadIdx.x * ITEMS;
  const auto row_at = [&](u64 position) { return IS_REVERSED ? rows - 1 - position : position; };

  Input inputs[ITEMS];
  for (Input& value : inputs) value = Fold::neutral();
  Tile::warp_striped(length, [&](u32 i, u32 place) { inputs[i] = input.payloads[row_at(u64(begin) + place)]; });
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
  Tile::warp_striped(Tile::TILE, [&](u32 i, u32 place) { tile.slots[place].input = inputs[i]; });
  __syncwarp();

  const auto with_item = [&](Value total, u32 i) {
    return Fold::combine(heads >> i & 1 ? Fold::identity() : total, Fold::lift(inputs[i]));
  };
  Value open_total = Fold::identity();
#pragma unroll
  for (u32 i = 0; i < ITEMS; ++i) {
    inputs[i] = tile.slots[first + i].input;
    open_total = with_item(open_total, i);
  }
  Runs<Value> in_tile;
  const auto before_thread =
      block_exclusive_scan<Monoid, THREADS>(Runs<Value>{open_total, u32(__popc(heads))}, in_tile);
  const auto earlier_tiles = look_back<Monoid>(statuses, in_tile, MODE != REDUCE && in_tile.heads > 0);
  const bool is_last_thread = blockIdx.x == last && threadIdx.x == THREADS - 1;
  const auto report = [&](bool has_overflowed, Overflow where) {
    if (has_overflowed) atomicOr(&ends->overflows, where);
  };

  if constexpr (MODE == REDUCE) {
    // Earlier tiles add only to the run that the tile's first head ends, so the wait for them comes last.
    __shared__ Value first_total;
    const u32 before_warp = from_lane(before_thread.heads, 0);
    compact<ITEMS>(striped_heads, [&](u32 i, u32 place) { tile.head_keys[before_warp + place] = keys[i]; });
    open_total = before_thread.open_total;
    bool has_overflowed = false;
#pragma unroll
    for (u32 i = 0, head = before_thread.heads; i < ITEMS; ++i) {
      if (heads >> i & 1) {
        if (head == 0) first_total = open_total;
        has_overflowed |= head > 0 && !Fold::fits(open_total);
        tile.slots[head++].output = Fold::narrow(open_total);
      }
      open_total = with_item(open_total, i);
    }
    report(has_overflowed, INSIDE);

    const auto before = earlier_tiles.total_before(), all = Monoid::combine(before, in_tile);
    const auto close_run = [&](u32 run, Value total, Overflow where) {
      output.payloads[run] = Fold::narrow(total);
      report(!Fold::fits(total), run == 0 ? AT_EDGE : where);
      if (run == 0) ends->first_total = Fold::store(total);
    };
    // A head ends one run and starts the next.
    Tile::outgoing(before.heads, in_tile.heads, [&](u32 i) {
      if (i > 0) output.payloads[before.heads + i] = tile.slots[i].output;
    });
    if (output.keys)
      Tile::outgoing(before.heads + 1, in_tile.heads,
                     [&](u32 i) { output.keys[before.heads + 1 + i] = tile.head_keys[i]; });
    if (threadIdx.x == 0 && in_tile.heads > 0)
      close_run(before.heads, Fold::combine(before.open_total, first_total), INSIDE);
    if (!is_last_thread) return;
    *output.length.count = rows > 0 ? all.heads + 1 : 0;
    if (rows > 0) close_run(all.heads, all.open_total, AT_EDGE);
    if (rows > 0 && output.keys) output.keys[0] = input.keys[0];
    ends->last_total = Fold::store(all.open_total);
  } else {
    const auto before = Monoid::combine(earlier_tiles.total_before(), before_thread);
    open_total = IS_CARRIED<Key> ? before.open_total : Fold::combine(Fold::load(carry), before.open_total);
    u32 overflows = 0;
#pragma unroll
    for (u32 i = 0; i < ITEMS; ++i) {
      const Value earlier = heads >> i & 1 ? Fold::identity() : open_total;
      open_total = with_item(open_total, i);
      const Value total = MODE == INCLUSIVE ? open_total : earlier;
      tile.slots[first + i].output = Fold::narrow(total);
      if (!Fold::fits(total)) overflows |= 1u << i;
    }
    __syncwarp();
    Tile::warp_striped(length,
                       [&](u32, u32 place) { output.payloads[row_at(u64(begin) + place)] = tile.slots[place].output; });

    overflows &= (1u << min(ITEMS, length - min(first, length))) - 1;
    const u32 in_first_run = before.heads == 0 ? before_first(heads) : 0;
    report(overflows & in_first_run, AT_EDGE);
    report(overflows & ~in_first_run, INSIDE);
    if (heads != 0 && before_thread.heads == 0)
      atomicMax(&ends->rows_after_first_run, rows - (begin + first + __ffs(heads) - 1));
    if (is_last_thread) ends->last_total = Fold::store(open_total);
  }
}
