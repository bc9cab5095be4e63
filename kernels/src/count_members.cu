// Finds each row's representative, counts the rows that each of those has, and gives each row its place among them.
#include "thread/join_table.cuh"
#include "warp/exchange.cuh"

template <class Table, class Key>
__global__ void count_members(const Key* keys, u32 rows, Table table, u32* counts, u32* representatives, u32* ranks) {
  for (u32 first = blockIdx.x * blockDim.x; first < rows; first += gridDim.x * blockDim.x) {
    const u32 row = first + threadIdx.x, representative = row < rows ? table.find(keys[row]) : ~0u;
    // The lanes that agree with the first take one atomic together, or a frequent key would make them all queue.
    const bool is_like_first = representative == from_lane(representative, 0);
    const u32 together = __ballot_sync(ALL_LANES, is_like_first);
    u32 rank = 0;
    if (row < rows && (lane_id() == 0 || !is_like_first))
      rank = atomicAdd(counts + representative, is_like_first ? u32(__popc(together)) : 1u);
    const u32 first_rank = from_lane(rank, 0);
    if (row >= rows) continue;
    representatives[row] = representative;
    ranks[row] = is_like_first ? first_rank + __popc(together & lanes_before()) : rank;
  }
}
