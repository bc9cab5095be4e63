// Counts keys into a table that starts zeroed, and has more slots than there are keys.
#include "device/count_table.cuh"

// The count of a slot whose key is being written. No key is reserved, and none need fit an atomic.
constexpr u32 CLAIMED = ~0u;

template <class Key>
__global__ void build_table(const Key* keys, u32 rows, Radix homes, Slot<Key>* table) {
  constexpr u32 KEY_WORDS = Slot<Key>::KEY_WORDS;
  const u32 row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= rows) return;
  const Slot<Key> mine = Slot<Key>::of(keys[row], 1);

  for (u32 slot = homes.digit(mine.key());; slot = next_slot(slot, mine.key(), homes)) {
    volatile u32* words = table[slot].words;
    u32* count = &table[slot].words[KEY_WORDS];
    if (words[KEY_WORDS] == 0 && atomicCAS(count, 0, CLAIMED) == 0) {
      for (u32 i = 0; i < KEY_WORDS; ++i) words[i] = mine.words[i];
      __threadfence();
      atomicExch(count, 1);
      return;
    }
    // The writer may be in this warp. From sm_70 on, it runs while this thread waits.
    while (atomicOr(count, 0) == CLAIMED) __nanosleep(20);
    __threadfence();
    if (words[0] == mine.words[0] && words[KEY_WORDS - 1] == mine.words[KEY_WORDS - 1]) {
      atomicAdd(count, 1);
      return;
    }
  }
}
