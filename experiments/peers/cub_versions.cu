// Times a version plan that is a chain of CUB calls: a sort of the record bits in use, two scans by
// key, a classification, a scan and a scatter.
// Usage: cub_versions FOLDER KEY_BYTES plan
#include <thrust/execution_policy.h>
#include <thrust/extrema.h>
#include <thrust/iterator/reverse_iterator.h>
#include <thrust/iterator/transform_iterator.h>

#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "peer.cuh"

// An operation is its position, complemented if it writes.
struct Writes {
  __host__ __device__ int operator()(int operation) const { return operation < 0; }
};

template <class Flag>
__global__ void mark(const Flag* writes, int rows, int* operations) {
  const int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row < rows) operations[row] = writes[row] ? ~row : row;
}

__global__ void classify(const int* operations, const int* later, int rows, int* is_temporary) {
  const int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row <= rows) is_temporary[row] = row < rows && operations[row] < 0 && later[row] > 0;
}

__global__ void scatter(const int* operations, const int* earlier, const int* later, const int* slots, int rows,
                        int2* plan) {
  const int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= rows) return;
  const bool writes = operations[row] < 0;
  const int source = earlier[row] == 0 ? -1 : writes || later[row] > 0 ? slots[row] - 1 : -2;
  plan[writes ? ~operations[row] : operations[row]] = {source, !writes ? source : later[row] > 0 ? slots[row] : -2};
}

template <class Key>
void time_plan(const std::string& folder) {
  constexpr int THREADS = 256;
  const auto records = load_column<Key>(folder + "/input.0"), writes = load_column<Key>(folder + "/input.1");
  const int rows = records.length, blocks = rows / THREADS + 1;
  Key highest;
  check(cudaMemcpy(&highest, thrust::max_element(thrust::device, records.data, records.data + rows), sizeof(Key),
                   cudaMemcpyDeviceToHost));
  const int bits = 64 - __builtin_clzll(highest | 1);

  const DeviceArray<Key> sorted(rows);
  const DeviceArray<int> marked(rows), operations(rows), earlier(rows), later(rows), is_temporary(rows + 1),
      slots(rows + 1);
  const DeviceArray<int2> plan(rows);
  const auto flags = thrust::make_transform_iterator(operations.data, Writes{});
  const auto from_end = [&](auto start) { return thrust::make_reverse_iterator(start + rows); };
  const double seconds = median_seconds_with_scratch([&](void* scratch, size_t& most_bytes) {
    const auto call = [&](auto step) {
      size_t bytes = most_bytes;
      check(step(bytes));
      most_bytes = std::max(most_bytes, bytes);
    };
    if (scratch) mark<<<blocks, THREADS>>>(writes.data, rows, marked.data);
    call([&](size_t& bytes) {
      return cub::DeviceRadixSort::SortPairs(scratch, bytes, records.data, sorted.data, marked.data, operations.data,
                                             rows, 0, bits);
    });
    call([&](size_t& bytes) {
      return cub::DeviceScan::ExclusiveSumByKey(scratch, bytes, sorted.data, flags, earlier.data, rows);
    });
    call([&](size_t& bytes) {
      return cub::DeviceScan::ExclusiveSumByKey(scratch, bytes, from_end(sorted.data), from_end(flags),
                                                from_end(later.data), rows);
    });
    if (scratch) classify<<<blocks, THREADS>>>(operations.data, later.data, rows, is_temporary.data);
    call([&](size_t& bytes) {
      return cub::DeviceScan::ExclusiveSum(scratch, bytes, is_temporary.data, slots.data, rows + 1);
    });
    if (scratch) scatter<<<blocks, THREADS>>>(operations.data, earlier.data, later.data, slots.data, rows, plan.data);
    return cudaSuccess;
  });
  int total;
  check(cudaMemcpy(&total, slots.data + rows, sizeof(int), cudaMemcpyDeviceToHost));
  std::printf("{\"seconds\": %.9f, \"rows\": %d, \"slots\": %d}\n", seconds, rows, total);
}

int main(int argc, char** argv) {
  return run_peer(argc, argv, [](auto key, auto folder, auto) { time_plan<decltype(key)>(folder); });
}
