// Times SUM(right.value) by a plain hash join: one linear-probing table in device memory, at half
// load. Left keys must be unique, and the largest value of the type marks an empty slot.
// Usage: hash_join FOLDER KEY_BYTES
#include "peer.cuh"

using u64 = unsigned long long;

template <class T>
struct alignas(2 * sizeof(T)) Slot {
  T key, value;
};

template <class T>
struct Table {
  Slot<T>* slots;
  int bits;

  __device__ u64 home(T key) const { return key * 0x9e3779b97f4a7c15 >> (64 - bits); }
  __device__ u64 next(u64 slot) const { return (slot + 1) & ((1ull << bits) - 1); }
};

template <class T>
constexpr T EMPTY = ~T(0);

template <class T>
__global__ void build(Table<T> table, DeviceArray<T> keys, DeviceArray<T> values) {
  for (u64 row = blockIdx.x * blockDim.x + threadIdx.x; row < keys.length; row += gridDim.x * blockDim.x) {
    u64 slot = table.home(keys.data[row]);
    while (atomicCAS(&table.slots[slot].key, EMPTY<T>, keys.data[row]) != EMPTY<T>) slot = table.next(slot);
    table.slots[slot].value = values.data[row];
  }
}

template <class T>
__global__ void probe(Table<T> table, DeviceArray<T> keys, DeviceArray<T> values, u64* total) {
  u64 sum = 0;
  for (u64 row = blockIdx.x * blockDim.x + threadIdx.x; row < keys.length; row += gridDim.x * blockDim.x) {
    const T key = keys.data[row];
    u64 slot = table.home(key);
    T found;
    while ((found = table.slots[slot].key) != key && found != EMPTY<T>) slot = table.next(slot);
    if (found == key) sum += values.data[row];
  }
  for (int step = 16; step > 0; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
  if (threadIdx.x % 32 == 0) atomicAdd(total, sum);
}

template <class T>
void run(const std::string& folder) {
  constexpr int BLOCKS = 8192, THREADS = 256;
  const auto left_keys = load_column<T>(folder + "/left.0"), left_values = load_column<T>(folder + "/left.1");
  const auto right_keys = load_column<T>(folder + "/right.0"), right_values = load_column<T>(folder + "/right.1");
  int bits = 1;
  while ((size_t(1) << bits) < 2 * left_keys.length) ++bits;
  const DeviceArray<Slot<T>> slots(size_t(1) << bits);
  const DeviceArray<u64> total(1);

  u64 sum = 0;
  const double seconds = median_seconds([&] {
    check(cudaMemsetAsync(slots.data, 0xff, slots.length * sizeof(Slot<T>)));
    check(cudaMemsetAsync(total.data, 0, sizeof(u64)));
    build<<<BLOCKS, THREADS>>>(Table<T>{slots.data, bits}, left_keys, left_values);
    probe<<<BLOCKS, THREADS>>>(Table<T>{slots.data, bits}, right_keys, right_values, total.data);
    check(cudaMemcpy(&sum, total.data, sizeof sum, cudaMemcpyDeviceToHost));
  });
  std::printf("{\"seconds\": %.9f, \"sum\": \"%llu\"}\n", seconds, sum);
}

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  std::string(argv[2]) == "4" ? run<unsigned>(argv[1]) : run<u64>(argv[1]);
}
