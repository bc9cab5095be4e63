// Lists the keys that an epoch writes and an index lacks, in no order and with repeats. Each gets a row.
#include "device/epoch.cuh"
#include "device/store.cuh"

template <u32 THREADS>
__global__ __launch_bounds__(THREADS) void list_new_keys(Store store, const Access* accesses, u64 length, u32 index,
                                                         u32 first_row, u64* keys, u32* rows, Control* control) {
  if (element() >= length) return;
  const auto [key, table, is_write] = accesses[element()];
  if (!is_write || store.tables[table].index != index || store.tables[table].row_of(key) != NO_ROW) return;
  const u64 place = atomicAdd(&control->logged[0], 1);
  keys[place] = key;
  rows[place] = first_row + place;
}
