// Makes a validity bitmap from a number for each row. Its bits past the last row are zero, up to the capacity.
#include "common/keyed.cuh"
#include "warp/exchange.cuh"

template <class Flag>
__global__ void pack_validity(const Flag* is_valid, Length length, u32* bitmap) {
  const u32 rows = length.get();
  for (u32 first = blockIdx.x * blockDim.x; first < length.capacity; first += gridDim.x * blockDim.x) {
    const u32 row = first + threadIdx.x, bits = __ballot_sync(ALL_LANES, row < rows && is_valid[row]);
    if (lane_id() == 0 && row < length.capacity) bitmap[row / 32] = bits;
  }
}
