// Finds where each tile of a merge or a set operation begins, with one thread for each tile.
#include "common/order.cuh"
#include "device/merges.cuh"

template <class Order, bool IS_BALANCED>
__global__ void cut_merges(Merges<typename Order::Key, NoPayload> merges, u32 tile_rows, Cut* cuts) {
  const u32 tile = blockIdx.x * blockDim.x + threadIdx.x;
  if (u64(tile) * tile_rows >= merges.rows()) return;
  const auto merge = merges.at(tile * tile_rows);
  const Cut cut = merge_path<Order, true>(merge.sides, tile * tile_rows - merge.left_begin);
  cuts[tile] = IS_BALANCED ? balance<Order>(merge.sides, cut) : cut;
}
