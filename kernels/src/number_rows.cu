// Writes `first + step * index` for each row, where the index is the row's own unless some are given.
// That makes positions for an argsort, and addresses for records too wide for a tile.
#include "common/keyed.cuh"

template <class Number>
__global__ void number_rows(const u32* indices, Length length, Number first, Number step, Number* output) {
  const u32 rows = length.get();
  for (u32 i = blockIdx.x * blockDim.x + threadIdx.x; i < rows; i += gridDim.x * blockDim.x)
    output[i] = first + step * (indices ? indices[i] : i);
}
