// Enters each row's key in a join's table, and notes whether any key comes twice. A thread has one row, since blocks
// that strode over many would leave the cached part of a partitioned table.
#include "common/keyed.cuh"
#include "thread/join_table.cuh"

template <class Table, class Key>
__global__ void insert_keys(const Key* keys, Length length, Table table, u32* has_repeats) {
  const u32 row = blockIdx.x * blockDim.x + threadIdx.x;
  const bool is_repeated = row < length.get() && !table.insert(keys[row], row);
  if (__syncthreads_or(is_repeated) && threadIdx.x == 0) *has_repeats = 1;
}
