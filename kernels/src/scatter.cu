// One radix pass. A block orders its tile by digit in shared memory, and writes each digit's rows
// as one run.
#include "block/followers.cuh"
#include "block/regroup.cuh"
#include "block/tile.cuh"
#include "common/radix.cuh"
#include "common/rows.cuh"

// The fanout is at most THREADS * DIGITS. Shared memory holds 8 bytes for each of those, and then a tile. With
// followers, a row of that has at least 8 bytes.
template <class Digits, class Row, template <class> class From, template <class> class To, bool IS_FOLLOWED,
          u32 THREADS, u32 ITEMS, u32 DIGITS, u32 BLOCKS>
__global__ __launch_bounds__(THREADS, BLOCKS) void scatter(From<Row> input, To<Row> output, Segments segments,
                                                           Digits radix, u32* bounds,
                                                           const __grid_constant__ Followers followers) {
  using Rows = Items<THREADS, ITEMS>;
  Row* ordered = reinterpret_cast<Row*>(&dynamic_shared<u64>() + THREADS * DIGITS);
  const SegmentTile tile = find_tile(segments, Rows::TILE);
  Row rows[ITEMS];
  Rows::striped(tile.length, [&](u32 i, u32) { rows[i] = input.load(u64(tile.begin + threadIdx.x) + i * THREADS); });

  Regrouping<THREADS, DIGITS> runs(&dynamic_shared<u32>());
  Moves<Rows> moves{tile.begin, tile.length};
  Rows::striped(tile.length, [&](u32 i, u32) { runs.count(radix.digit(rows[i].key())); });
  u32* cursors = bounds + 1 + tile.segment * radix.fanout();
  runs.claim([&](u32 digit, u32 count) { return atomicAdd(&cursors[digit], count); });
  Rows::striped(tile.length,
                [&](u32 i, u32) { ordered[moves.places[i] = runs.place(radix.digit(rows[i].key()))] = rows[i]; });
  runs.set_moves();
  const bool is_lopsided = __syncthreads_or(runs.own_rows > Rows::TILE / 16);

  // A store that covers part of a memory sector is slow. So a warp takes a whole run, and starts
  // its stores on sector boundaries, unless the runs are too short or too unequal to keep warps busy.
  if (IS_FOLLOWED || is_lopsided || tile.length < radix.fanout() * LANES / 2) {
    Rows::striped(tile.length, [&](u32 i, u32 place) {
      const Row row = ordered[place];
      output.store(moves.targets[i] = place + runs.moves[radix.digit(row.key())], row);
    });
    if constexpr (IS_FOLLOWED) moves.follow(followers, reinterpret_cast<u64*>(ordered));
    return;
  }
  constexpr u32 SECTOR_ROWS = 8;
  for (u32 digit = warp_id(); digit < radix.fanout(); digit += THREADS / LANES) {
    const int begin = digit > 0 ? runs.starts[digit - 1] : 0, end = runs.starts[digit];
    const u32 move = runs.moves[digit];
    for (int place = begin - (begin + move) % SECTOR_ROWS + lane_id(); place < end; place += LANES)
      if (place >= begin) output.store(place + move, ordered[place]);
  }
}
