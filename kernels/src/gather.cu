// Copies value `indices[i]` of the input to value i of the output. A value is `units` Units wide.
#include "common/integers.cuh"

template <class Unit>
__global__ void gather(const Unit* input, const u32* indices, u32 rows, u32 units, Unit* output) {
  const u64 stride = u64(gridDim.x) * blockDim.x;
  for (u64 i = u64(blockIdx.x) * blockDim.x + threadIdx.x; i < u64(rows) * units; i += stride)
    output[i] = units == 1 ? input[indices[i]] : input[u64(indices[i / units]) * units + i % units];
}
