// Counts the other rows that each representative stands for, and gives each its place among them.
#include "common/keyed.cuh"
#include "warp/exchange.cuh"

// The counts must start as zero. A representative's own rank is 0, and takes no atomic. A thread has several rows, so
// that their atomics are in flight together.
template <int ITEMS>
__global__ void count_members(const u32* representatives, Length length, u32* counts, u32* ranks) {
  const u32 first = blockIdx.x * blockDim.x * ITEMS + threadIdx.x, rows = length.get();
  u32 representative[ITEMS], together[ITEMS], before[ITEMS];
#pragma unroll
  for (int item = 0; item < ITEMS; ++item) {
    const u32 row = first + item * blockDim.x;
    representative[item] = row < rows ? representatives[row] : row;
  }
#pragma unroll
  for (int item = 0; item < ITEMS; ++item) {
    // The lanes that agree with the first take one atomic together, or a frequent key would make them all queue.
    const bool is_counted = representative[item] != first + item * blockDim.x;
    const bool is_like_first = representative[item] == from_lane(representative[item], 0);
    together[item] = __ballot_sync(ALL_LANES, is_counted && is_like_first);
    before[item] = 0;
    if (is_counted && (!is_like_first || lane_id() == __ffs(together[item]) - 1))
      before[item] = atomicAdd(counts + representative[item], is_like_first ? u32(__popc(together[item])) : 1u);
  }
#pragma unroll
  for (int item = 0; item < ITEMS; ++item) {
    const u32 row = first + item * blockDim.x, before_leader = from_lane(before[item], __ffs(together[item]) - 1);
    if (together[item] >> lane_id() & 1) before[item] = before_leader + __popc(together[item] & lanes_before());
    if (row < rows) ranks[row] = representative[item] == row ? 0 : 1 + before[item];
  }
}
