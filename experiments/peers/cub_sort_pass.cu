// Times one pass of CUB's radix sort over pairs: the low 8 bits of 32-bit keys.
// Usage: cub_sort_pass FOLDER
#include <cub/device/device_radix_sort.cuh>

#include "peer.cuh"

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const std::string folder = argv[1];
  const auto keys = load_column<uint32_t>(folder + "/input.0"), values = load_column<uint32_t>(folder + "/input.1");
  const DeviceArray<uint32_t> sorted_keys(keys.length), sorted_values(keys.length);

  size_t scratch_bytes = 0;
  const auto sort = [&](void* scratch) {
    check(cub::DeviceRadixSort::SortPairs(scratch, scratch_bytes, keys.data, sorted_keys.data, values.data,
                                          sorted_values.data, uint32_t(keys.length), 0, 8));
  };
  sort(nullptr);
  const DeviceArray<char> scratch(scratch_bytes);
  std::printf("{\"seconds\": %.9f}\n", median_seconds([&] { sort(scratch.data); }));
}
