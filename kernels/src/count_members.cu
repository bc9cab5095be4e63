// Counts the other rows that each representative stands for, and gives each its place among them.
#include "common/keyed.cuh"
#include "warp/exchange.cuh"

// The counts must start as zero. A representative's own rank is 0, and takes no atomic.
template <class Row>
__global__ void count_members(const Row* representatives, Length length, Row* counts, Row* ranks) {
  for (u32 first = blockIdx.x * blockDim.x, rows = length.get(); first < rows; first += gridDim.x * blockDim.x) {
    const u32 row = first + threadIdx.x, representative = row < rows ? representatives[row] : row;
    // The lanes that agree with the first take one atomic together, or a frequent key would make them all queue.
    const bool is_counted = representative != row, is_like_first = representative == from_lane(representative, 0);
    const u32 together = __ballot_sync(ALL_LANES, is_counted && is_like_first), leader = __ffs(together) - 1;
    u32 before = 0;
    if (is_counted && (lane_id() == leader || !is_like_first))
      before = atomicAdd(counts + representative, is_like_first ? u32(__popc(together)) : 1u);
    const u32 before_leader = from_lane(before, leader);
    if (row >= rows) continue;
    ranks[row] = !is_counted ? 0 : 1 + (is_like_first ? before_leader + __popc(together & lanes_before()) : before);
  }
}
