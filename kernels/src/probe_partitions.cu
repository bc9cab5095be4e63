// Looks rows up in the build rows of their partition, through a directory in shared memory.
//
// A block takes at most `tile_rows` of one partition's probe rows, so a long partition is shared
// among blocks. Build rows that overfill the directory go through it in parts.
#include "block/copy.cuh"
#include "block/hits.cuh"
#include "block/items.cuh"
#include "block/tile.cuh"
#include "common/directory.cuh"

template <class Row, u32 SLOTS>
struct PartitionTable {
  static constexpr u32 CAPACITY = SLOTS / 16 * 9;
  uint4 slots[SLOTS / 4];
  Row rows[CAPACITY];
  u16 links[CAPACITY];  // Only chaining has room for these.
};

template <Scheme SCHEME, class Build, class Probe, u32 SLOTS, u32 THREADS, u32 ITEMS, u32 BLOCKS>
__global__ __launch_bounds__(THREADS, BLOCKS) void probe_partitions(const Build* build, const u32* build_bounds,
                                                                    const Probe* probe, Segments segments,
                                                                    u32 tile_rows, Homes homes, u32 most_parts,
                                                                    Hits<Probe, typename Build::Payload> hits) {
  using Table = PartitionTable<Build, SLOTS>;
  auto& table = dynamic_shared<Table>();
  const Directory<SCHEME, Build, u16> directory{reinterpret_cast<u32*>(table.slots), table.links, table.rows, homes};
  const SegmentTile tile = find_tile(segments, tile_rows);
  const u32 build_begin = build_bounds[tile.segment], build_rows = build_bounds[tile.segment + 1] - build_begin;
  const u32 parts = div_ceil(build_rows, Table::CAPACITY);
  // A perfect table's keys are checked even where no row probes them.
  if (tile.length == 0 && SCHEME != PERFECT) return;
  if (parts > most_parts) {
    hits.summary->overflows = true;
    return;
  }

  const auto fill = [&](u32 part) {
    const u32 rows = min(Table::CAPACITY, build_rows - part * Table::CAPACITY);
    __syncthreads();
    start_copy<THREADS>(table.rows, build + build_begin + part * Table::CAPACITY, rows);
    for (u32 i = threadIdx.x; i < SLOTS / 4; i += THREADS) table.slots[i] = {};
    finish_copies();
    bool has_repeats = false;
    for (u32 row = threadIdx.x; row < rows; row += THREADS)
      has_repeats |= !directory.insert(row, [&](u32 other) { return table.rows[other].key(); });
    if (__syncthreads_or(has_repeats) && threadIdx.x == 0) hits.summary->has_repeats = true;
  };

  ThreadTotals totals;
  for (u32 begin = 0; begin < max(tile.length, 1u); begin += THREADS * ITEMS) {
    const u32 first = begin + threadIdx.x;
    Probe probes[ITEMS] = {};
    Build matches[ITEMS] = {};
    u32 found = 0;
#pragma unroll
    for (u32 i = 0; i < ITEMS; ++i)
      if (first + i * THREADS < tile.length) probes[i] = probe[tile.begin + first + i * THREADS];
    for (u32 part = 0; part < parts; ++part) {
      if (begin == 0 || parts > 1) fill(part);
      if (first < tile.length)
        directory.find(probes, hits.needs_values(), [&](u32 i, Build row) { matches[i] = row, found |= 1u << i; });
    }
#pragma unroll
    for (u32 i = 0; i < ITEMS; ++i)
      if (first + i * THREADS < tile.length)
        hits.add(totals, tile.begin + first + i * THREADS, probes[i], found >> i & 1, matches[i].payload());
  }
  hits.publish(totals);
}
