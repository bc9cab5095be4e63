// Times Thrust's set operations, or CUB's merge, on keys.
// Usage: thrust_sets FOLDER KEY_BYTES merge|intersection|union|difference|symmetric-difference
#include <thrust/execution_policy.h>
#include <thrust/set_operations.h>

#include <cub/device/device_merge.cuh>

#include "peer.cuh"

// Thrust would otherwise allocate within the timing. It holds one block at a time.
struct KeptScratch {
  using value_type = char;
  DeviceArray<char> block{1};

  char* allocate(size_t bytes) { return (bytes > block.length ? block = DeviceArray<char>(bytes) : block).data; }
  void deallocate(char*, size_t) {}
};

template <class Key>
void time_sets(const std::string& folder, const std::string& work) {
  const auto left = load_column<Key>(folder + "/left.0"), right = load_column<Key>(folder + "/right.0");
  const DeviceArray<Key> output(left.length + right.length);
  if (work == "merge") {
    const auto merge = [&](void* scratch, size_t& bytes) {
      return cub::DeviceMerge::MergeKeys(scratch, bytes, left.data, left.length, right.data, right.length, output.data);
    };
    return report(median_seconds_with_scratch(merge), output.length);
  }

  KeptScratch scratch;
  const auto combine = [&](auto... arguments) {
    if (work == "intersection") return thrust::set_intersection(arguments...);
    if (work == "union") return thrust::set_union(arguments...);
    if (work == "difference") return thrust::set_difference(arguments...);
    return thrust::set_symmetric_difference(arguments...);
  };
  Key* end;
  const double seconds = median_seconds([&] {
    end = combine(thrust::cuda::par(scratch), left.data, left.data + left.length, right.data, right.data + right.length,
                  output.data);
  });
  report(seconds, end - output.data);
}

int main(int argc, char** argv) {
  return run_peer(argc, argv, [](auto key, auto folder, auto work) { time_sets<decltype(key)>(folder, work); });
}
