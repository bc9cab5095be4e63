// Counts the digits at every place of the keys. The last block to finish plans the passes.
#include "block/items.cuh"
#include "common/order.cuh"
#include "device/sort_plan.cuh"

// One warp turns counts into starts, and gives the largest count.
__device__ u32 start_digits(volatile u32* counts) {
  constexpr u32 EACH = DIGITS / LANES;
  u32 mine[EACH], sum = 0, largest = 0;
  for (u32 i = 0; i < EACH; ++i) sum += mine[i] = counts[lane_id() * EACH + i];
  u32 start = warp_inclusive_sum(sum) - sum;
  for (u32 i = 0; i < EACH; start += mine[i++]) counts[lane_id() * EACH + i] = start, largest = max(largest, mine[i]);
  for (u32 step = 1; step < LANES; step *= 2) largest = max(largest, from_lane(largest, lane_id() ^ step));
  return largest;
}

__device__ void plan_passes(SortPlan& plan, const u32* largest, u32 places, u32 rows, u32 bucket_rows) {
  u32 varying = 0, count = 0, constant = places % MOST_PLACES;
  for (u32 place = 0; place < places; ++place) {
    if (largest[place] < rows) varying |= place << 4 * count++;
    else constant = place;
  }
  plan.varying_places = varying | u32(u64(constant * 0x11111111u) << 4 * count);

  // The largest bucket if digits are independent, with six standard deviations to spare.
  const Schedule all{max(count, 1u), varying};
  float bucket = rows;
  u32 top = 0;
  do bucket *= float(largest[all.place(all.passes - ++top)]) / rows;
  while (top < count && (bucket > bucket_rows || 36 * bucket > (bucket_rows - bucket) * (bucket_rows - bucket)));

  // Finishing costs about a pass.
  const u32 left_out = top + 1 < count ? count - top : 0;
  plan.unsorted_bits = left_out * DIGIT_BITS;
  plan.schedules[0] = {all.passes - left_out, varying >> 4 * left_out};
  // It starts and ends in the output, so an odd number of passes repeats its first.
  plan.schedules[1] = count % 2 == 0 ? all : Schedule{count + 1, varying << 4 | all.place(0)};
}

// Lanes count in COPIES separate histograms, so that they seldom meet in a bank.
template <class Order, u32 THREADS, u32 COPIES>
__global__ __launch_bounds__(THREADS) void plan_sort(Keyed<typename Order::Key, NoPayload> input, u32 bucket_rows,
                                                     SortPlan* plan) {
  using Tile = Items<THREADS, 64 / sizeof(typename Order::Key)>;
  constexpr u32 COUNTERS = PLACES<Order> * DIGITS;
  u32* counts = &dynamic_shared<u32>();
  for (u32 i = threadIdx.x; i < COUNTERS * COPIES; i += THREADS) counts[i] = 0;
  __syncthreads();

  const u32 rows = input.length.get();
  for (u32 begin = blockIdx.x * Tile::TILE; begin < rows; begin += gridDim.x * Tile::TILE) {
    typename Order::Key keys[Tile::ITEMS];
    Tile::striped(Tile::length(begin, rows), [&](u32 i, u32 place) { keys[i] = input.keys[u64(begin) + place]; });
    Tile::striped(Tile::length(begin, rows), [&](u32 i, u32) {
#pragma unroll
      for (u32 place = 0; place < PLACES<Order>; ++place)
        atomicAdd(&counts[(place * DIGITS + digit_of<Order>(keys[i], place)) * COPIES + lane_id() % COPIES], 1);
    });
  }
  __syncthreads();
  for (u32 counter = threadIdx.x; counter < COUNTERS; counter += THREADS) {
    u32 sum = 0;
    for (u32 copy = 0; copy < COPIES; ++copy) sum += counts[counter * COPIES + (copy + lane_id()) % COPIES];
    if (sum > 0) atomicAdd(&plan->starts[counter / DIGITS][counter % DIGITS], sum);
  }

  __threadfence();
  __syncthreads();
  if (!__syncthreads_or(threadIdx.x == 0 && atomicAdd(&plan->counted_blocks, 1) == gridDim.x - 1) || rows == 0) return;
  __threadfence();
  __shared__ u32 largest[MOST_PLACES];
  if (warp_id() < PLACES<Order>) {
    const u32 count = start_digits(plan->starts[warp_id()]);
    if (lane_id() == 0) largest[warp_id()] = count;
  }
  __syncthreads();
  if (threadIdx.x == 0) plan_passes(*plan, largest, PLACES<Order>, rows, bucket_rows);
}
