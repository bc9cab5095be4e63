// Notes which operation will write each version, so that any record's version at any position can be found. Without
// `slot_writers`, it takes those notes back.
#include "device/epoch.cuh"
#include "device/store.cuh"

template <u32 THREADS>
__global__ __launch_bounds__(THREADS) void note_writers(Store store, const u32* records, const Versions* plan,
                                                        u64 length, u64* slot_writers) {
  const u64 position = element();
  if (position >= length || !plan[position].is_write()) return;
  const int version = plan[position].version;
  if (version == FINAL)
    store_relaxed(store.locate(records[position], plan[position]).target_tag,
                  slot_writers ? store.tag_of(position) : 0);
  else if (slot_writers) slot_writers[version] = SortedKeys::pair(records[position], position);
}
