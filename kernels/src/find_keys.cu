// Finds the representative of each row of a join's table.
#include "common/keyed.cuh"
#include "thread/join_table.cuh"

template <class Table, class Key>
__global__ void find_keys(const Key* keys, Length length, Table table, u32* representatives) {
  const u32 row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row < length.get()) representatives[row] = table.find(keys[row]);
}
