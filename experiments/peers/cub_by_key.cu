// Times CUB's by-key operators on pairs. The aggregate is a sum, and the scan is exclusive.
// Usage: cub_by_key FOLDER KEY_BYTES unique-by-key|reduce-by-key|scan-by-key
#include <cub/device/device_reduce.cuh>
#include <cub/device/device_scan.cuh>
#include <cub/device/device_select.cuh>

#include "peer.cuh"

template <class Key>
void time_by_key(const std::string& folder, const std::string& work) {
  const auto keys = load_column<Key>(folder + "/input.0"), values = load_column<Key>(folder + "/input.1");
  const int rows = keys.length;
  const DeviceArray<Key> output_keys(rows), output_values(rows);
  const DeviceArray<int> runs(1);
  const double seconds = median_seconds_with_scratch([&](void* scratch, size_t& bytes) {
    if (work == "unique-by-key")
      return cub::DeviceSelect::UniqueByKey(scratch, bytes, keys.data, values.data, output_keys.data,
                                            output_values.data, runs.data, rows);
    if (work == "reduce-by-key")
      return cub::DeviceReduce::ReduceByKey(scratch, bytes, keys.data, output_keys.data, values.data,
                                            output_values.data, runs.data, cuda::std::plus<Key>{}, rows);
    return cub::DeviceScan::ExclusiveSumByKey(scratch, bytes, keys.data, values.data, output_values.data, rows);
  });
  report(seconds, work == "scan-by-key" ? rows : runs.first());
}

int main(int argc, char** argv) {
  return run_peer(argc, argv, [](auto key, auto folder, auto work) { time_by_key<decltype(key)>(folder, work); });
}
