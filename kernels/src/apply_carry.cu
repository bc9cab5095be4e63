// Combines the total of a run's earlier morsels with each value that a later morsel scanned.
#include "common/aggregate.cuh"

template <class Aggregate, class Value = typename Aggregate::Value>
__global__ void apply_carry(const Value* input, u32 rows, u64 carry_bits, Value* output) {
  Value carry;
  memcpy(&carry, &carry_bits, sizeof(Value));
  for (u32 i = blockIdx.x * blockDim.x + threadIdx.x; i < rows; i += gridDim.x * blockDim.x)
    output[i] = Aggregate::combine(carry, input[i]);
}
