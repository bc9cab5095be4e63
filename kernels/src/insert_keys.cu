// Enters each row's key in a join's table, and notes whether any key comes twice.
#include "common/keyed.cuh"
#include "thread/join_table.cuh"

template <class Table, class Key>
__global__ void insert_keys(const Key* keys, Length length, Table table, u32* has_repeats) {
  bool is_repeated = false;
  for (u32 row = blockIdx.x * blockDim.x + threadIdx.x, rows = length.get(); row < rows; row += gridDim.x * blockDim.x)
    is_repeated |= !table.insert(keys[row], row);
  if (__syncthreads_or(is_repeated) && threadIdx.x == 0) *has_repeats = 1;
}
