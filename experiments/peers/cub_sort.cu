// Times CUB's stable sorts, of pairs if the folder has values and else of keys.
// Usage: cub_sort FOLDER KEY_BYTES radix|low-byte|merge
#include <cub/device/device_merge_sort.cuh>
#include <cub/device/device_radix_sort.cuh>
#include <filesystem>

#include "peer.cuh"

template <class Key>
void time_sort(const std::string& folder, const std::string& work) {
  const auto keys = load_column<Key>(folder + "/input.0");
  const uint32_t rows = keys.length;
  const int bits = work == "low-byte" ? 8 : 8 * sizeof(Key);
  const DeviceArray<Key> sorted_keys(rows);
  const auto time = [&](auto call) { report(median_seconds_with_scratch(call), rows); };

  if (work == "merge") {
    time([&](void* scratch, size_t& bytes) {
      return cub::DeviceMergeSort::StableSortKeysCopy(scratch, bytes, keys.data, sorted_keys.data, rows,
                                                      cuda::std::less<Key>{});
    });
  } else if (std::filesystem::exists(folder + "/input.1")) {
    const auto values = load_column<Key>(folder + "/input.1");
    const DeviceArray<Key> sorted_values(rows);
    time([&](void* scratch, size_t& bytes) {
      return cub::DeviceRadixSort::SortPairs(scratch, bytes, keys.data, sorted_keys.data, values.data,
                                             sorted_values.data, rows, 0, bits);
    });
  } else {
    time([&](void* scratch, size_t& bytes) {
      return cub::DeviceRadixSort::SortKeys(scratch, bytes, keys.data, sorted_keys.data, rows, 0, bits);
    });
  }
}

int main(int argc, char** argv) {
  return run_peer(argc, argv, [](auto key, auto folder, auto work) { time_sort<decltype(key)>(folder, work); });
}
