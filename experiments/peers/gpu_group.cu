// Times the two textbook ways to group 64-bit pairs: one hash table with atomics, and CUB's sort and then its reduce.
// The table keeps a sum and a count, and the sort only a sum.
// Usage: gpu_group FOLDER KEY_BYTES table|sort
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_reduce.cuh>

#include "peer.cuh"

using u64 = unsigned long long;

// A slot's key is stored inverted, so that zero marks an empty one. The input must not have the largest key.
struct Slot {
  u64 inverted_key, sum, count;
};

__global__ void add_rows(const u64* keys, const u64* values, size_t rows, Slot* table, u64 mask) {
  for (size_t row = blockIdx.x * blockDim.x + threadIdx.x; row < rows; row += size_t(gridDim.x) * blockDim.x) {
    const u64 key = ~keys[row];
    u64 at = key * 0x9e3779b97f4a7c15 >> 32 & mask;
    for (;; at = (at + 1) & mask) {
      u64 found = table[at].inverted_key;
      if (found == 0) found = atomicCAS(&table[at].inverted_key, 0ull, key);
      if (found == 0 || found == key) break;
    }
    atomicAdd(&table[at].sum, values[row]);
    atomicAdd(&table[at].count, 1ull);
  }
}

int main(int argc, char** argv) {
  return run_peer(argc, argv, [](auto, auto folder, auto work) {
    const auto keys = load_column<u64>(folder + "/t.0"), values = load_column<u64>(folder + "/t.1");
    const int rows = keys.length;
    const DeviceArray<u64> sorted_keys(rows), sorted_values(rows), distinct(rows), sums(rows);
    const DeviceArray<int> groups(1);
    double seconds = median_seconds_with_scratch([&](void* scratch, size_t& bytes) {
      check(cub::DeviceRadixSort::SortPairs(scratch, bytes, keys.data, sorted_keys.data, values.data,
                                            sorted_values.data, rows));
      // The sort's scratch is the larger.
      if (!scratch) return cudaSuccess;
      return cub::DeviceReduce::ReduceByKey(scratch, bytes, sorted_keys.data, distinct.data, sorted_values.data,
                                            sums.data, groups.data, cuda::std::plus<u64>{}, rows);
    });
    if (work == "table") {
      // It is told the number of groups, and leaves its result in the table.
      size_t slots = 1;
      while (slots < 2 * size_t(groups.first())) slots *= 2;
      const DeviceArray<Slot> table(slots);
      seconds = median_seconds([&] {
        check(cudaMemsetAsync(table.data, 0, slots * sizeof(Slot)));
        add_rows<<<4096, 256>>>(keys.data, values.data, rows, table.data, slots - 1);
      });
    }
    report(seconds, groups.first());
  });
}
