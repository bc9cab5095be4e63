// Puts the number of each row that repeats a key in the list of its representative.
#include "common/keyed.cuh"

template <class Row>
__global__ void list_members(const Row* representatives, const Row* ranks, Length length, const Row* starts,
                             Row* members) {
  for (u32 row = blockIdx.x * blockDim.x + threadIdx.x, rows = length.get(); row < rows; row += gridDim.x * blockDim.x)
    if (ranks[row] > 0) members[starts[representatives[row]] + ranks[row] - 1] = row;
}
