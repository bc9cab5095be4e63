// Takes versions from their windows to their operations' places. Blocks start in order, so the few
// windows that are being written stay in the L2 cache until their sectors are whole.
#include "block/items.cuh"
#include "common/versions.cuh"

template <u32 THREADS, u32 ITEMS>
__global__ __launch_bounds__(THREADS) void place_versions(Windows windows, u32 rows, Versions* plan) {
  using Tile = Items<THREADS, ITEMS>;
  const u32 begin = blockIdx.x * Tile::TILE, length = Tile::length(begin, rows);
  u32 positions[ITEMS];
  int2 versions[ITEMS];
  Tile::striped(length, [&](u32 i, u32 place) {
    positions[i] = __ldcs(windows.positions + begin + place);
    versions[i] = __ldcs(reinterpret_cast<const int2*>(windows.versions + begin + place));
  });
  Tile::striped(length, [&](u32 i, u32) { plan[positions[i]] = {versions[i].x, versions[i].y}; });
}
