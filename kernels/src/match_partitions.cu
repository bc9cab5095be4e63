// Finds each probe row's representative: the first build row with its key, or else `NO_ROW`. Both sides are partitioned
// alike. A block takes a share of one probe partition, and makes the table of that build partition in shared memory.
#include "block/items.cuh"
#include "block/row_tables.cuh"
#include "block/tile.cuh"

// Calls `visit(key, row)` for the rows below a count. A thread loads several keys before it uses the first.
template <u32 THREADS, class Key, class Visit>
__device__ void for_each_key(const Key* keys, u32 count, Visit visit) {
  constexpr u32 ITEMS = 5;
#pragma unroll 1
  for (u32 first = threadIdx.x; first < count; first += THREADS * ITEMS) {
    Key own[ITEMS];
#pragma unroll
    for (u32 i = 0; i < ITEMS; ++i) own[i] = first + i * THREADS < count ? __ldg(keys + first + i * THREADS) : 0;
#pragma unroll
    for (u32 i = 0; i < ITEMS; ++i)
      if (first + i * THREADS < count) visit(own[i], first + i * THREADS);
  }
}

// If the build side probes itself, `has_repeats` is not null, and is set if any key comes twice. Shared memory holds
// the table.
template <template <class, u32> class Scheme, class Key, u32 THREADS, u32 SHARE_ROWS, u32 BLOCKS>
__global__ __launch_bounds__(THREADS, BLOCKS) void match_partitions(const Key* build, const u32* build_bounds,
                                                                    const Key* probe, Segments partitions, u64 seed,
                                                                    u32 may_repeat, u32* representatives,
                                                                    u32* has_repeats) {
  using Table = Scheme<Key, THREADS>;
  const SegmentTile share = find_tile(partitions, SHARE_ROWS);
  if (share.length == 0) return;
  const u32 build_begin = build_bounds[share.segment], build_end = build_bounds[share.segment + 1];
  u32* const found = representatives + share.begin;
  Table& table = dynamic_shared<Table>();
  bool has_other = false;

  // A build partition that is too long for one table takes several rounds. The earliest to find a key settles it.
  for (u32 first = build_begin; first == build_begin || first < build_end; first += Table::ROWS) {
    const u32 rows = min(build_end - first, Table::ROWS);
    if (first > build_begin) __syncthreads();
    for (u32 slot = threadIdx.x; slot < Table::SLOTS; slot += THREADS) table.slots[slot] = NO_ROW;
    for_each_key<THREADS>(build + first, rows, [&](Key key, u32 row) { table.keys[row] = key; });
    __syncthreads();
    for (u32 row = threadIdx.x; row < rows; row += THREADS) table.insert(row, seed);
    __syncthreads();
    if (may_repeat) {
      bool is_repeated = false;
      for (u32 row = threadIdx.x; row < rows; row += THREADS) is_repeated |= table.settle(row, seed);
      if (!__syncthreads_or(is_repeated) && has_repeats && rows == build_end - build_begin) {
        for (u32 row = threadIdx.x; row < share.length; row += THREADS) found[row] = share.begin + row;
        return;
      }
    }

    for_each_key<THREADS>(probe + share.begin, share.length, [&](Key key, u32 row) {
      if (first > build_begin && found[row] != NO_ROW) return;
      const u32 match = table.find(key, seed);
      found[row] = match == NO_ROW ? NO_ROW : first + match;
      has_other |= match != NO_ROW && first + match != share.begin + row;
    });
  }
  if (has_repeats && __syncthreads_or(has_other) && threadIdx.x == 0) *has_repeats = 1;
}
