// Copies value `indices[i]` to value i of the output, or value i if there are no indices. A value is
// `units` Units wide. Indices from `first_rows` on name the values of a second column, and an index of
// all ones gives zeros.
#include "common/keyed.cuh"

template <class Unit>
__global__ void gather(const Unit* first, u32 first_rows, const Unit* second, const u32* indices, Length length,
                       u32 units, Unit* output) {
  const u64 stride = u64(gridDim.x) * blockDim.x, end = u64(length.get()) * units;
  for (u64 i = u64(blockIdx.x) * blockDim.x + threadIdx.x; i < end; i += stride) {
    const u32 row = units == 1 ? i : i / units;
    const u32 index = indices ? indices[row] : row;
    const Unit* value =
        !second || index < first_rows ? first + u64(index) * units : second + u64(index - first_rows) * units;
    output[i] = index == ~0u ? Unit{} : value[i - u64(row) * units];
  }
}
