// A pipeline whose rows go to few groups, where a key is its group's number. A row is its key, and then its slots.
#include "block/items.cuh"
#include "device/pipeline.cuh"
#include "user.cuh"
#include "warp/slots.cuh"

// Mirrors `Sharing` in operators/src/group/dense.rs.
enum Sharing { REGISTERS, PER_THREAD, PER_BLOCK };

// The state has all groups of the first slot, then all of the second, and so on. Shared memory has the same, with a
// copy of each word for every thread if they keep their own.
template <class Pipeline, class Folds, u32 SHARING, u32 THREADS>
__global__ __launch_bounds__(THREADS) void group_dense(const __grid_constant__ Arguments arguments, u32 rows,
                                                       u64* summary, u32 groups, u64* state) {
  using State = Slots<Folds>;
  constexpr u32 ITEMS = Pipeline::ITEMS, COPIES = SHARING == PER_THREAD ? THREADS : 1;
  u64* const shared = &dynamic_shared<u64>();
  const u32 stride = groups * COPIES;
  State total = {};
  if constexpr (SHARING != REGISTERS) {
    for (u32 word = threadIdx.x; word < stride * State::COUNT; word += THREADS) shared[word] = 0;
    __syncthreads();
  }

  for (u32 start = blockIdx.x * THREADS * ITEMS; start < rows; start += gridDim.x * THREADS * ITEMS) {
    const Passed<Pipeline> tile(arguments, start, rows, summary);
    EACH {
      State row = State::load(tile.words[i] + 1);
      const u32 group = min(u32(tile.words[i][0]), groups - 1);
      if constexpr (SHARING == PER_BLOCK) {
        row.add_to_shared(shared, tile.is_alive[i] ? group : NO_GROUP, stride);
      } else if (tile.is_alive[i] && SHARING == PER_THREAD) {
        u64* const own = shared + group * THREADS + threadIdx.x;
        row.with(State::load(own, stride)).store(own, stride);
      } else if (tile.is_alive[i]) {
        total = total.with(row);
      }
    }
  }

  if constexpr (SHARING == REGISTERS) {
    total = total.over_warp();
    if (lane_id() == 0) total.template add_atomically<false>(state, 1);
    return;
  }
  __syncthreads();
  if constexpr (SHARING == PER_BLOCK) {
    for (u32 group = threadIdx.x; group < groups; group += THREADS)
      if (shared[group] > 0) State::load(shared + group, stride).template add_atomically<false>(state + group, groups);
  } else {
    for (u32 group = warp_id(); group < groups; group += THREADS / LANES) {
      total = {};
      for (u32 copy = lane_id(); copy < COPIES; copy += LANES)
        total = total.with(State::load(shared + group * THREADS + copy, stride));
      total = total.over_warp();
      if (lane_id() == 0) total.template add_atomically<false>(state + group, groups);
    }
  }
}
