// Puts each row's number in the list of its representative.
#include "common/integers.cuh"

template <class Row>
__global__ void list_members(const Row* representatives, const Row* ranks, u32 rows, const Row* starts, Row* members) {
  for (u32 row = blockIdx.x * blockDim.x + threadIdx.x; row < rows; row += gridDim.x * blockDim.x)
    members[starts[representatives[row]] + ranks[row]] = row;
}
