// Copies texts into one heap, and writes their offsets. It counts all their bytes, even those that find no room.
#include "common/aggregate.cuh"
#include "device/look_back.cuh"
#include "thread/text.cuh"

// A longer text is copied by its whole warp.
constexpr u64 LONGEST_FOR_A_LANE = 64;

template <u32 THREADS>
__global__ __launch_bounds__(THREADS) void copy_text(const Text* texts, const u64* count, TileStatus<u64>* statuses,
                                                     u64* offsets, u8* heap, u64 room, u64* needed) {
  const u32 rows = *count, row = blockIdx.x * THREADS + threadIdx.x, last = last_tile(rows, THREADS);
  if (blockIdx.x > last) return;
  const Text text = row < rows ? texts[row] : Text{};
  __shared__ u64 warp_totals[THREADS / LANES];
  const u64 within_warp = warp_inclusive_sum(text.length);
  if (lane_id() == LANES - 1) warp_totals[warp_id()] = within_warp;
  __syncthreads();
  u64 end = within_warp, total = 0;
  for (u32 warp = 0; warp < THREADS / LANES; ++warp) {
    total += warp_totals[warp];
    if (warp < warp_id()) end += warp_totals[warp];
  }
  const u64 before = look_back<WrappingSum<u64>>(statuses, total).total_before();
  end += before;
  if (row == 0) offsets[0] = 0;
  if (row < rows) offsets[row + 1] = end;
  if (blockIdx.x == last && threadIdx.x == 0) *needed = before + total;
  if (before + total > room) return;

  u8* const target = heap + end - text.length;
  const bool is_long = text.length > LONGEST_FOR_A_LANE;
  for (u64 i = 0; i < text.length && !is_long; ++i) target[i] = text.bytes[i];
  for (u32 lanes = __ballot_sync(ALL_LANES, is_long); lanes != 0; lanes &= lanes - 1) {
    const Text from = from_lane(text, __ffs(lanes) - 1);
    u8* const to = from_lane(target, __ffs(lanes) - 1);
    for (u64 i = lane_id(); i < from.length; i += LANES) to[i] = from.bytes[i];
  }
}
