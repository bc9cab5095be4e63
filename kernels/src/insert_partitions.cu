// Fills a linear table from partitioned keys. A block makes one partition's stretch of the slots in shared memory,
// where atomics are far faster. A slot has 32 bits there: some of its tag, and one more than its row's place in the
// partition.
//
// It leaves out a row whose search runs past that stretch, and the rest of a partition that some frequent key has made
// long. `insert_keys` enters those afterwards, since linear probing gives a valid table for any order of the rows.
#include "block/items.cuh"
#include "thread/join_table.cuh"

// Needs 8 bytes of shared memory for each slot of a stretch, which has fewer than `Found::NEAR`. `found` must start as
// zero.
template <class Key, u32 THREADS, u32 ITEMS, u32 BLOCKS>
__global__ __launch_bounds__(THREADS, BLOCKS) void insert_partitions(const Key* keys, const u32* bounds,
                                                                     LinearTable table, Found* found,
                                                                     u32* has_repeats) {
  using Rows = Items<THREADS, ITEMS>;
  const u32 length = table.first_words / gridDim.x, first = bounds[blockIdx.x], first_slot = blockIdx.x * length;
  const u32 rows = min(bounds[blockIdx.x + 1] - first, length);
  u32 *const slots = &dynamic_shared<u32>(), *const tags = slots + length;
  for (u32 slot = threadIdx.x; slot < length; slot += THREADS) slots[slot] = 0;

  bool is_repeated = false;
  for (u32 begin = 0; begin < rows; begin += Rows::TILE) {
    u32 homes[ITEMS];
    Rows::striped(Rows::length(begin, rows), [&](u32 i, u32 place) {
      const Sought sought(keys[first + begin + place], table);
      homes[i] = u32(sought.home(table.first_words)) - first_slot;
      tags[begin + place] = sought.tagged(0) >> 32;
    });
    __syncthreads();
    Rows::striped(Rows::length(begin, rows), [&](u32 i, u32 place) {
      const u32 row = begin + place, entry = tags[row] * Found::NEAR + row + 1;
      for (u32 slot = homes[i]; slot < length; ++slot) {
        const u32 held = atomicCAS(slots + slot, 0u, entry), other = held == 0 ? row : held % Found::NEAR - 1;
        if (held != 0 && ((held ^ entry) >= Found::NEAR || keys[first + other] != keys[first + row])) continue;
        found[first + row] = Found::of(row, other);
        is_repeated |= held != 0;
        break;
      }
    });
  }
  if (__syncthreads_or(is_repeated) && threadIdx.x == 0) *has_repeats = 1;
  for (u32 slot = threadIdx.x; slot < length; slot += THREADS) {
    const u32 number = slots[slot] % Found::NEAR;
    table.first[u64(blockIdx.x) * length + slot] = number == 0 ? 0 : u64(tags[number - 1]) << 32 | (first + number);
  }
}
