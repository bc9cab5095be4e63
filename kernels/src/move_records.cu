// Moves one table's records to new memory, whose tags are zero. `places` counts the live keys before each of the run's,
// and a key's new row follows from that.
#include "device/epoch.cuh"
#include "device/store.cuh"

template <u32 THREADS>
__global__ __launch_bounds__(THREADS) void move_records(Store store, u32 table, Run run, const u32* places,
                                                        RawTable target, u64* keys, u32* rows) {
  if (element() >= run.length || places[element()] == places[element() + 1]) return;
  const u32 place = places[element()], row = VACANT_ROW + 1 + place;
  keys[place] = run.keys[element()];
  rows[place] = row;
  const Step step = store.previous(store.tables[table], run.rows[element()]);
  if (!step.is_present) return;
  target.tags[2 * u64(row)] = LOADED_TAG;
  for (u32 unit = 0; unit < target.stride / sizeof(uint4); ++unit)
    reinterpret_cast<uint4*>(target.versions + u64(row) * target.stride)[unit] =
        reinterpret_cast<const uint4*>(step.source)[unit];
}
