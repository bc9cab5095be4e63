// Finishes, in place, a sort whose passes have ordered the rows by their top digits: their bucket.
//
// A block owns the buckets that start in its span of the rows, and takes as many whole ones at a time
// as fit a tile. It spreads their rows over bins, which mostly hold one row or none, and each row then
// counts those in its bin that come before it. Blocks read keys that others are moving, but only for
// their bucket, which stays the same at every position.
#include "block/items.cuh"
#include "block/scan.cuh"
#include "common/order.cuh"
#include "device/sort_plan.cuh"

constexpr u32 BIN_BITS = 13, BINS = 1 << BIN_BITS;

// A row's work grows with its bin. Past this, more passes are faster.
constexpr u32 MOST_IN_BIN = 256;

template <class Key, class Payload, u32 TILE>
struct BucketTile {
  uint4 bins[BINS / 8 + 1];  // Of 16 bits each: first the counts, and then the starts.
  StagedRows<Key, Payload, TILE> staged;
};

// A rank without the digits that never vary, which would leave most bins empty.
__device__ u32 squeeze(u32 rank, u32 places) { return __byte_perm(rank, 0, places); }
__device__ u64 squeeze(u64 rank, u32 places) {
  return __byte_perm(rank, rank >> 32, places) | u64(__byte_perm(rank, rank >> 32, places >> 16)) << 32;
}

// Turns counts into starts, unless a bin is crowded. Ends with a barrier.
template <u32 THREADS>
__device__ bool start_bins(uint4* bins) {
  constexpr u32 VECTORS = BINS / 8 / THREADS;
  uint4 vectors[VECTORS];
  for (u32 i = 0; i < VECTORS; ++i) vectors[i] = bins[threadIdx.x * VECTORS + i];
  u32 pairs[4 * VECTORS], sum = 0, largest = 0;
  memcpy(pairs, vectors, sizeof(pairs));
  for (const u32 pair : pairs) sum += pair, largest = max(largest, max(pair & 0xffff, pair >> 16));
  u32 start = block_exclusive_sum((sum & 0xffff) + (sum >> 16)).before;
  for (u32& pair : pairs) {
    const u32 middle = start + (pair & 0xffff), end = middle + (pair >> 16);
    pair = start | middle << 16;
    start = end;
  }
  memcpy(vectors, pairs, sizeof(pairs));
  for (u32 i = 0; i < VECTORS; ++i) bins[threadIdx.x * VECTORS + i] = vectors[i];
  if (threadIdx.x == THREADS - 1) bins[BINS / 8].x = start;
  return !__syncthreads_or(largest > MOST_IN_BIN);
}

template <class Order, class Payload, u32 THREADS, u32 ITEMS, u32 BLOCKS, class Key = typename Order::Key>
__global__ __launch_bounds__(THREADS, BLOCKS) void finish_buckets(Keyed<Key, Payload> table, SortPlan* plan) {
  using Tile = Items<THREADS, ITEMS>;
  static_assert(Tile::TILE <= BINS);
  auto& tile = dynamic_shared<BucketTile<Key, Payload, Tile::TILE>>();
  const u32 unsorted_bits = plan->unsorted_bits, places = plan->varying_places;
  const u32 rows = table.length.get(), span = div_ceil(rows, gridDim.x), end = min(rows, (blockIdx.x + 1) * span);
  u32 begin = blockIdx.x * span;
  if (unsorted_bits == 0 || begin >= end) return;
  const auto rank_of = [&](Key key) { return squeeze(Order::rank(key), places); };
  const auto bucket_at = [&](u32 row) { return rank_of(table.keys[row]) >> unsorted_bits; };

  Key keys[ITEMS];
  // Loads a tile, and counts its rows up to the end of a bucket.
  const auto load_through = [&](Key bucket) {
    u32 count = 0;
    Tile::striped(Tile::length(begin, rows), [&](u32 i, u32 row) { keys[i] = table.keys[u64(begin) + row]; });
    Tile::striped(Tile::length(begin, rows), [&](u32 i, u32) { count += rank_of(keys[i]) >> unsorted_bits <= bucket; });
    for (u32 i = threadIdx.x; i < BINS / 8; i += THREADS) tile.bins[i] = {};
    return block_exclusive_sum(count).total;
  };
  if (begin > 0) {
    const u32 skipped = load_through(bucket_at(begin - 1));
    if (skipped == Tile::TILE) return;  // The bucket's owner reports it.
    begin += skipped;
  }

  const Key last_owned = bucket_at(end - 1);
  while (begin < end) {
    const Key first = bucket_at(begin), cut_off = begin + Tile::TILE < rows ? bucket_at(begin + Tile::TILE) : ~Key(0);
    if (__syncthreads_or(cut_off == first || *static_cast<volatile u32*>(&plan->has_overflowed))) break;
    const u32 length = load_through(min(last_owned, cut_off - 1));
    const Key base = first << unsorted_bits, reach = ((bucket_at(begin + length - 1) + 1) << unsorted_bits) - 1 - base;
    const u32 bin_shift = max(64 - __clzll(reach), int(BIN_BITS)) - BIN_BITS;
    const auto bin_of = [&](Key key) { return u32((rank_of(key) - base) >> bin_shift); };
    // Orders the rows of one bin, ties included. The bits that it loses are the bin's.
    const auto entry_of = [&](Key key, u32 row) { return Key((rank_of(key) - base) << BIN_BITS | row); };

    u32 slots[ITEMS];
    Tile::striped(length, [&](u32 i, u32) {
      const u32 bin = bin_of(keys[i]), half = bin % 2 * 16;
      slots[i] = atomicAdd(reinterpret_cast<u32*>(tile.bins) + bin / 2, 1u << half) >> half & 0xffff;
    });
    __syncthreads();
    if (!start_bins<THREADS>(tile.bins)) break;

    const u16* starts = reinterpret_cast<u16*>(tile.bins);
    Payload payloads[ITEMS];
    Tile::striped(length, [&](u32 i, u32 row) { payloads[i] = table.payload(begin + row); });
    Tile::striped(
        length, [&](u32 i, u32 row) { tile.staged.keys[starts[bin_of(keys[i])] + slots[i]] = entry_of(keys[i], row); });
    __syncthreads();
    Tile::striped(length, [&](u32 i, u32 row) {
      const u32 bin = bin_of(keys[i]), bin_end = starts[bin + 1];
      const Key entry = entry_of(keys[i], row);
      slots[i] = starts[bin];
#pragma unroll 1
      for (u32 other = slots[i]; other < bin_end; ++other) slots[i] += tile.staged.keys[other] < entry;
    });
    __syncthreads();
    Tile::striped(length, [&](u32 i, u32) { tile.staged.put(slots[i], keys[i], payloads[i]); });
    __syncthreads();
    Tile::striped(length,
                  [&](u32, u32 row) { table.store(begin + row, tile.staged.keys[row], tile.staged.payload(row)); });
    begin += length;
  }
  if (begin < end && threadIdx.x == 0) plan->has_overflowed = true;
}
