// Adds the total of an epoch's additions to each counter. The thread of a counter's last addition does so.
#include "device/epoch.cuh"
#include "device/store.cuh"

template <u32 THREADS>
__global__ __launch_bounds__(THREADS) void apply_additions(Store store) {
  const auto [keys, length] = store.additions;
  if (element() >= length) return;
  const u32 counter = keys[element()] >> 32;
  if (element() + 1 == length || keys[element() + 1] >> 32 != counter)
    store.counters[counter] = store.counter(counter, ~0u);
}
