// Scans that start again at the head of each run.
#pragma once

#include "warp/exchange.cuh"

// Packed, so that no padding travels through shuffles and statuses.
#pragma pack(push, 4)
template <class Value>
struct Runs {
  Value open_total;  // Since the last head.
  u32 heads;
};
#pragma pack(pop)

template <class Aggregate>
struct OverRuns {
  using Value = Runs<typename Aggregate::Value>;

  __device__ static Value identity() { return {Aggregate::identity(), 0}; }

  __device__ static Value combine(Value a, Value b) {
    return {b.heads > 0 ? b.open_total : Aggregate::combine(a.open_total, b.open_total), a.heads + b.heads};
  }
};

// Gives each thread the total of those before it, and sets `total` to that of all.
template <class Monoid, u32 THREADS, class T>
__device__ T block_exclusive_scan(T value, T& total) {
  __shared__ T warp_totals[THREADS / LANES];
  const T within_warp = warp_inclusive_scan<Monoid>(value), in_lanes_before = from_lane(within_warp, lane_id() - 1);
  if (lane_id() == LANES - 1) warp_totals[warp_id()] = within_warp;
  __syncthreads();
  T before = total = Monoid::identity();
#pragma unroll
  for (u32 warp = 0; warp < THREADS / LANES; ++warp) {
    if (warp == warp_id()) before = total;
    total = Monoid::combine(total, warp_totals[warp]);
  }
  return lane_id() > 0 ? Monoid::combine(before, in_lanes_before) : before;
}

// From a bit for each warp-striped item to a bit for each of a thread's own ITEMS neighbouring rows.
template <u32 ITEMS>
__device__ u32 blocked_flags(u32 striped) {
  static_assert(ITEMS < LANES);
  u32 word = 0;  // Lane i holds the flags of stripe i.
#pragma unroll
  for (u32 i = 0; i < ITEMS; ++i) {
    const u32 lanes = __ballot_sync(ALL_LANES, striped >> i & 1);
    if (lane_id() == i) word = lanes;
  }
  const u32 first = lane_id() * ITEMS;
  return __funnelshift_r(from_lane(word, first / LANES), from_lane(word, first / LANES + 1), first) &
         ((1u << ITEMS) - 1);
}
