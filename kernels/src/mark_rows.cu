// A pipeline whose rows are numbers below `count`. It sets the bit of each.
#include "device/pipeline.cuh"
#include "user.cuh"

template <class Pipeline, u32 THREADS>
__global__ __launch_bounds__(THREADS) void mark_rows(const __grid_constant__ Arguments arguments, u32 rows,
                                                     u64* summary, u64 count, u32* marks) {
  constexpr u32 ITEMS = Pipeline::ITEMS;
  const Passed<Pipeline> tile(arguments, blockIdx.x * THREADS * ITEMS, rows, summary);
  EACH if (tile.is_alive[i] && tile.words[i][0] < count) set_bit(marks, tile.words[i][0]);
}
