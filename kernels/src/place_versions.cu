// Puts each window of a plan in order, through shared memory and in place.
#include "block/items.cuh"
#include "common/versions.cuh"

template <u32 THREADS, u32 ITEMS>
__global__ __launch_bounds__(THREADS) void place_versions(u32 rows, Versions* plan) {
  using Window = Items<THREADS, ITEMS>;
  const u32 begin = blockIdx.x * Window::TILE, length = Window::length(begin, rows);
  Versions* ordered = &dynamic_shared<Versions>();
  Resolved found[ITEMS];
  Window::striped(length, [&](u32 i, u32 place) { found[i] = reinterpret_cast<Resolved*>(plan)[begin + place]; });
  Window::striped(length, [&](u32 i, u32) { ordered[found[i].position() - begin] = found[i].versions(); });
  __syncthreads();
  Window::striped(length, [&](u32, u32 place) { plan[begin + place] = ordered[place]; });
}
