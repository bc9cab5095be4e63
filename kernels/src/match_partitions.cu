// Finds each probe row's representative: the first build row with its key, or else `NO_ROW`. Both sides are partitioned
// alike. A block takes a share of one probe partition, and makes the table of that build partition in shared memory.
#include "block/items.cuh"
#include "block/row_tables.cuh"
#include "block/tile.cuh"

// If the build side probes itself, `has_repeats` is not null, and is set if any key comes twice. Shared memory holds
// the table.
template <class Table, u32 SHARE_ROWS, u32 BLOCKS>
__global__ __launch_bounds__(Table::THREADS,
                             BLOCKS) void match_partitions(const typename Table::Key* build, const u32* build_bounds,
                                                           const typename Table::Key* probe, Segments partitions,
                                                           u64 seed, u32 may_repeat, u32* representatives,
                                                           u32* has_repeats) {
  using Rows = Items<Table::THREADS, Table::ITEMS>;
  const SegmentTile share = find_tile(partitions, SHARE_ROWS);
  if (share.length == 0) return;
  const u32 build_begin = build_bounds[share.segment], build_end = build_bounds[share.segment + 1];
  const u32 share_end = share.begin + share.length;
  Table& table = dynamic_shared<Table>();
  typename Table::Key keys[Rows::ITEMS];
  bool is_repeated = false, has_other = false;

  // A build partition that is too long for one table takes several rounds. The earliest to find a key settles it.
  for (u32 first = build_begin; first == build_begin || first < build_end; first += Rows::TILE) {
    const u32 rows = Rows::length(first, build_end);
    Rows::striped(rows, [&](u32 i, u32 row) { keys[i] = build[first + row]; });
    if (first > build_begin) __syncthreads();
    for (u32 slot = threadIdx.x; slot < Table::SLOTS; slot += Rows::THREADS) table.slots[slot] = NO_ROW;
    Rows::striped(rows, [&](u32 i, u32 row) { table.keys[row] = keys[i]; });
    __syncthreads();
    Rows::striped(rows, [&](u32, u32 row) { table.insert(row, seed); });
    __syncthreads();
    if (may_repeat) {
      Rows::striped(rows, [&](u32, u32 row) { is_repeated |= table.settle(row, seed); });
      is_repeated = __syncthreads_or(is_repeated);
    }
    if (has_repeats && !is_repeated && rows == build_end - build_begin) {
      for (u32 row = share.begin + threadIdx.x; row < share_end; row += Rows::THREADS) representatives[row] = row;
      return;
    }

    for (u32 begin = share.begin; begin < share_end; begin += Rows::TILE) {
      const u32 length = Rows::length(begin, share_end);
      Rows::striped(length, [&](u32 i, u32 place) { keys[i] = probe[begin + place]; });
      Rows::striped(length, [&](u32 i, u32 place) {
        if (first > build_begin && representatives[begin + place] != NO_ROW) return;
        const u32 row = table.find(keys[i], seed);
        representatives[begin + place] = row == NO_ROW ? NO_ROW : first + row;
        has_other |= row != NO_ROW && first + row != begin + place;
      });
    }
  }
  if (has_repeats && __syncthreads_or(has_other) && threadIdx.x == 0) *has_repeats = 1;
}
