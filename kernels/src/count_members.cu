// Finds each row's representative, counts the other rows that each of those has, and gives each its place among them.
#include "common/keyed.cuh"
#include "thread/join_table.cuh"
#include "warp/exchange.cuh"

// The counts must start as zero. A representative's own rank is 0, and takes no atomic.
template <class Table, class Key>
__global__ void count_members(const Key* keys, Length length, const Found* found, Table table, u32* counts,
                              u32* representatives, u32* ranks) {
  for (u32 first = blockIdx.x * blockDim.x, rows = length.get(); first < rows; first += gridDim.x * blockDim.x) {
    u32 row = first + threadIdx.x, representative = row;
    if (row < rows)
      representative = Found::is_known(found, row) ? found[row].representative_of(row) : table.find(keys[row]);
    // The lanes that agree with the first take one atomic together, or a frequent key would make them all queue.
    const bool is_counted = representative != row, is_like_first = representative == from_lane(representative, 0);
    const u32 together = __ballot_sync(ALL_LANES, is_counted && is_like_first), leader = __ffs(together) - 1;
    u32 before = 0;
    if (is_counted && (lane_id() == leader || !is_like_first))
      before = atomicAdd(counts + representative, is_like_first ? u32(__popc(together)) : 1u);
    const u32 before_leader = from_lane(before, leader);
    if (row >= rows) continue;
    representatives[row] = representative;
    ranks[row] = !is_counted ? 0 : 1 + (is_like_first ? before_leader + __popc(together & lanes_before()) : before);
  }
}
