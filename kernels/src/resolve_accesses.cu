// Turns accesses into the records and the flags that the planner takes.
#include "device/epoch.cuh"
#include "device/store.cuh"

template <u32 THREADS>
__global__ __launch_bounds__(THREADS) void resolve_accesses(Store store, const Access* accesses, u64 length,
                                                            u32* records, u8* writes) {
  if (element() >= length) return;
  const auto [key, table, is_write] = accesses[element()];
  const u32 row = store.tables[table].row_of(key);
  records[element()] = store.tables[table].first_record + (row == NO_ROW ? VACANT_ROW : row);
  writes[element()] = is_write;
}
