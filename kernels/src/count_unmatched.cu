// Gives a row of the result to each build row whose key no probe row has found.
#include "common/keyed.cuh"

template <class Row>
__global__ void count_unmatched(const Row* representatives, Length length, const bool* is_matched, u32* counts) {
  for (u32 row = blockIdx.x * blockDim.x + threadIdx.x, rows = length.get(); row < rows; row += gridDim.x * blockDim.x)
    counts[row] = !is_matched[representatives[row]];
}
