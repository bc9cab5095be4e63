// Finds where each tile of a merge or a set operation begins, with one thread for each tile. Random
// reads are what it costs, so only the ends of a group of tiles get a whole search.
#include "common/order.cuh"
#include "device/look_back.cuh"
#include "device/merges.cuh"

// Only a set operation has statuses. Clearing them here saves a launch.
template <class Order, bool IS_BALANCED>
__global__ void cut_merges(Merges<typename Order::Key, NoPayload> merges, u32 tile_rows, Cut* cuts,
                           TileStatus<u32>* statuses) {
  constexpr u32 GROUP_TILES = 8;
  // Two neighbouring threads are in one merge and one group, and each finds one of its ends.
  const u32 tile = blockIdx.x * blockDim.x + threadIdx.x, pair_begin = (tile & ~1u) * tile_rows;
  const u32 lanes = __ballot_sync(ALL_LANES, pair_begin < merges.rows());
  if (pair_begin >= merges.rows()) return;
  const auto merge = merges.at(pair_begin);
  const u32 row = tile * tile_rows - merge.left_begin, group_rows = GROUP_TILES * tile_rows;
  const u32 group_begin = row - row % group_rows, group_end = min(group_begin + group_rows, merge.rows());
  const u32 end = merge_path<Order, true>(merge.sides, tile % 2 == 0 ? group_begin : group_end).left;
  const u32 from = __shfl_sync(lanes, end, lane_id() & ~1u), to = __shfl_sync(lanes, end, lane_id() | 1);
  if (row >= merge.rows()) return;

  const Cut cut = merge_path_between<Order>(merge.sides, row, {from, group_begin - from}, {to, group_end - to});
  cuts[tile] = IS_BALANCED ? balance<Order>(merge.sides, cut) : cut;
  if (IS_BALANCED) statuses[tile].publish(Status::EMPTY, 0);
}
