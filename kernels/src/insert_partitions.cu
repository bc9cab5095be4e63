// Fills a linear table from partitioned keys. A block makes one partition's stretch of the slots in shared memory, where
// atomics are far faster.
//
// It leaves out a row whose search runs past that stretch, and the rest of a partition that some frequent key has made
// long. `insert_keys` enters those afterwards, since linear probing gives a valid table for any order of the rows.
#include "block/items.cuh"
#include "thread/join_table.cuh"

// Needs 8 bytes of shared memory for each slot of a stretch. The flags must start as false.
template <class Key, u32 THREADS, u32 ITEMS>
__global__ __launch_bounds__(THREADS) void insert_partitions(const Key* keys, const u32* bounds, LinearTable table,
                                                             bool* is_done, u32* has_repeats) {
  using Rows = Items<THREADS, ITEMS>;
  u64* const slots = &dynamic_shared<u64>();
  const u32 length = table.first_words / gridDim.x, end = min(bounds[blockIdx.x + 1], bounds[blockIdx.x] + 2 * length);
  const u64 first_slot = u64(blockIdx.x) * length;
  for (u32 slot = threadIdx.x; slot < length; slot += THREADS) slots[slot] = 0;
  __syncthreads();

  bool is_repeated = false;
  for (u32 begin = bounds[blockIdx.x]; begin < end; begin += Rows::TILE) {
    Key own[ITEMS];
    Rows::striped(Rows::length(begin, end), [&](u32 i, u32 place) { own[i] = keys[begin + place]; });
    Rows::striped(Rows::length(begin, end), [&](u32 i, u32 place) {
      const Sought sought(own[i], table);
      u64 slot = sought.home(table.first_words) - first_slot, entry = 0;
      while (slot < length && !sought.ends_at(entry = sought.claim(slots + slot, begin + place))) ++slot;
      is_done[begin + place] = slot < length;
      is_repeated |= slot < length && entry != 0;
    });
  }
  if (__syncthreads_or(is_repeated) && threadIdx.x == 0) *has_repeats = 1;
  for (u32 slot = threadIdx.x; slot < length; slot += THREADS) table.first[first_slot + slot] = slots[slot];
}
