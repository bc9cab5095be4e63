// Gives 1 for each key of an index's run that has a record in any of its tables, and else 0.
#include "device/epoch.cuh"
#include "device/store.cuh"

template <u32 THREADS>
__global__ __launch_bounds__(THREADS) void find_live_keys(Store store, u32 index, Run run, u32* flags) {
  if (element() >= run.length) return;
  bool is_live = false;
  for (const RawTable* table = store.tables; table < store.tables + store.table_count; ++table)
    is_live |= table->index == index && store.previous(*table, run.rows[element()]).is_present;
  flags[element()] = is_live;
}
