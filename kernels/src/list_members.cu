// Puts the number of each row that repeats a key in the list of its representative.
#include "common/keyed.cuh"

template <int ITEMS>
__global__ void list_members(const u32* representatives, const u32* ranks, Length length, const u32* starts,
                             u32* members) {
  const u32 first = blockIdx.x * blockDim.x * ITEMS + threadIdx.x, rows = length.get();
  u32 rank[ITEMS], start[ITEMS];
#pragma unroll
  for (int item = 0; item < ITEMS; ++item) {
    const u32 row = first + item * blockDim.x;
    rank[item] = row < rows ? ranks[row] : 0;
    start[item] = row < rows ? starts[representatives[row]] : 0;
  }
#pragma unroll
  for (int item = 0; item < ITEMS; ++item)
    if (rank[item] > 0) members[start[item] + rank[item] - 1] = first + item * blockDim.x;
}
