// Finds where each partition starts, and the last one ends, among keys that are sorted by partition.
#include "common/keyed.cuh"
#include "common/order.cuh"
#include "common/paths.cuh"

template <class Order>
__global__ void find_bounds(const typename Order::Key* keys, Length length, u32* bounds, Length output) {
  for (u32 partition = blockIdx.x * blockDim.x + threadIdx.x; partition < output.capacity;
       partition += gridDim.x * blockDim.x)
    bounds[partition] = partition_point(0, length.get(), [&](u32 row) { return Order::rank(keys[row]) < partition; });
  if (blockIdx.x + threadIdx.x == 0) *output.count = output.capacity;
}
