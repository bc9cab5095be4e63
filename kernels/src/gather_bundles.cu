// Fetches bundles of values by row index, and writes each value to its own column.
#include "common/bundle.cuh"

template <class Widths, u32 BYTES>
__global__ void gather_bundles(const Bundle<BYTES>* bundles, const u32* indices, Length length, Addresses columns) {
  const u32 rows = length.get();
  for (u32 row = blockIdx.x * blockDim.x + threadIdx.x; row < rows; row += gridDim.x * blockDim.x) {
    const Bundle<BYTES> bundle = bundles[indices[row]];
    for_each_value<Widths>(columns, row, [&](auto& value, u32 offset) { bundle.get(offset, value); });
  }
}
