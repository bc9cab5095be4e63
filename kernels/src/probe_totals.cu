// Looks rows up in one table, and adds their matches to the totals.
#include "device/count_table.cuh"
#include "warp/totals.cuh"

template <class Probe, u32 THREADS>
__global__ __launch_bounds__(THREADS) void probe_totals(Columns<Probe> input, u32 rows, Radix homes,
                                                        const Slot<typename Probe::Key>* __restrict__ table, u64 sign,
                                                        Totals* totals) {
  // A lookup is a trip to the L2 cache, so each thread has several under way.
  constexpr u32 ITEMS = 4;
  ThreadTotals mine;
  for (u64 first = blockIdx.x * THREADS * ITEMS + threadIdx.x; first < rows; first += gridDim.x * THREADS * ITEMS) {
    Probe loaded[ITEMS];
    Slot<typename Probe::Key> found[ITEMS];
    for (u32 i = 0; i < ITEMS; ++i) loaded[i] = input.load(min(first + i * THREADS, u64(rows - 1)));
    for (u32 i = 0; i < ITEMS; ++i) found[i] = table[homes.digit(loaded[i].key())];
#pragma unroll
    for (u32 i = 0; i < ITEMS; ++i) {
      const auto key = loaded[i].key();
      for (u32 slot = homes.digit(key); found[i].key() != key && found[i].payload() != 0;)
        found[i] = table[slot = next_slot(slot, key, homes)];
      mine.add(loaded[i], first + i * THREADS < rows ? u32(found[i].payload()) : 0, sign);
    }
  }
  mine.publish(totals);
}
