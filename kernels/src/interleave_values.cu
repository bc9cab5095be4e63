// Puts each row's values side by side. A gather then fetches all of them with one access to memory, where it would
// otherwise fetch a whole sector for each.
#include "common/bundle.cuh"

template <class Widths, u32 BYTES>
__global__ void interleave_values(Addresses columns, Length length, Bundle<BYTES>* bundles) {
  const u32 rows = length.get();
  for (u32 row = blockIdx.x * blockDim.x + threadIdx.x; row < rows; row += gridDim.x * blockDim.x) {
    Bundle<BYTES> bundle = {};
    for_each_value<Widths>(columns, row, [&](const auto& value, u32 offset) { bundle.put(offset, value); });
    bundles[row] = bundle;
  }
}
