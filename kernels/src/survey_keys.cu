// Finds the range of some keys, and whether they rise.
#include "common/order.cuh"
#include "warp/exchange.cuh"

// It must start as zero. Mirrors `Survey` in operators/src/join/sort_merge/survey.rs.
struct Survey {
  u64 inverted_lowest;
  u64 highest;
  u32 has_descents;
  u32 has_ties;
};

template <class Order, class Key = typename Order::Key>
__global__ void survey_keys(const Key* keys, u32 rows, Survey* survey) {
  Key lowest = ~Key(0), highest = 0;
  bool has_descents = false, has_ties = false;
#pragma unroll 8
  for (u32 row = blockIdx.x * blockDim.x + threadIdx.x; row < rows; row += gridDim.x * blockDim.x) {
    const Key rank = Order::rank(keys[row]), before = Order::rank(keys[max(row, 1u) - 1]);
    lowest = min(lowest, rank), highest = max(highest, rank);
    has_descents |= rank < before, has_ties |= (rank == before) & (row > 0);
  }
  for (u32 step = 1; step < LANES; step *= 2)
    lowest = min(lowest, from_lane(lowest, lane_id() ^ step)),
    highest = max(highest, from_lane(highest, lane_id() ^ step));
  if (__syncthreads_or(has_descents) && threadIdx.x == 0) survey->has_descents = true;
  if (__syncthreads_or(has_ties) && threadIdx.x == 0) survey->has_ties = true;
  if (lane_id() == 0) atomicMax(&survey->inverted_lowest, ~u64(lowest)), atomicMax(&survey->highest, u64(highest));
}
