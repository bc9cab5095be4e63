// A pipeline whose rows are written as columns, in their order.
#include "block/items.cuh"
#include "block/scan.cuh"
#include "common/aggregate.cuh"
#include "device/look_back.cuh"
#include "device/pipeline.cuh"
#include "user.cuh"

// A column of width 0 has a bit for each row, and starts as all ones. One of width 16 takes two words. The
// usual widths are marked to leave the L2 cache early, as the columns that a pipeline reads are.
__device__ inline void store_value(u8* column, int width, u32 row, const u64* words) {
  if (width == 0 && words[0] == 0) atomicAnd(reinterpret_cast<u32*>(column) + row / 32, ~(1u << row % 32));
  if (width == 1) column[row] = words[0];
  if (width == 2) reinterpret_cast<u16*>(column)[row] = words[0];
  if (width == 4) __stcs(reinterpret_cast<u32*>(column) + row, u32(words[0]));
  if (width == 8) __stcs(reinterpret_cast<u64*>(column) + row, words[0]);
  if (width == 16) reinterpret_cast<i128*>(column)[row] = wide(words[0], words[1]);
}

// The columns' addresses follow the pipeline's own arguments. There are statuses only if rows are dropped and the
// others keep their order. Otherwise a tile claims its places with one atomic, and waits for no other.
template <class Pipeline, class Widths, bool KEEPS_ORDER, u32 THREADS>
__global__ __launch_bounds__(THREADS) void collect_rows(const __grid_constant__ Arguments arguments, u32 rows,
                                                        u64* summary, TileStatus<u32>* statuses) {
  constexpr u32 ITEMS = Pipeline::ITEMS;
  const Passed<Pipeline> tile(arguments, blockIdx.x * THREADS * ITEMS, rows, summary);
  const auto store = [&](u32 i, u32 row) {
    u32 word = 0;
#pragma unroll
    for (u32 column = 0; column < Widths::SIZE; ++column) {
      store_value(arguments.address<u8>(Pipeline::ARGUMENTS + column), Widths::at(column), row, &tile.words[i][word]);
      word += Widths::at(column) == 16 ? 2 : 1;
    }
  };

  const bool is_last = blockIdx.x == gridDim.x - 1 && threadIdx.x == 0;
  if constexpr (Pipeline::DROPS_ROWS) {
    u32 kept = 0;
    EACH kept |= u32(tile.is_alive[i]) << i;
    const Prefix prefix = block_exclusive_sum(__popc(kept));
    __shared__ u32 claimed;
    if constexpr (!KEEPS_ORDER) {
      if (threadIdx.x == 0 && prefix.total > 0) claimed = atomicAdd(summary + 1, u64(prefix.total));
      __syncthreads();
    }
    const u32 before = KEEPS_ORDER ? look_back<WrappingSum<u32>>(statuses, prefix.total).total_before() : claimed;
    const u32 before_warp = before + from_lane(prefix.before, 0);
    compact<ITEMS>(kept, [&](u32 i, u32 place) { store(i, before_warp + place); });
    if (KEEPS_ORDER && is_last) summary[1] = before + prefix.total;
  } else {
    EACH if (tile.at(i) < rows) store(i, tile.at(i));
    if (is_last) summary[1] = rows;
  }
}
