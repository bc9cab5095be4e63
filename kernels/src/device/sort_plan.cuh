// What the kernels of a radix sort tell each other. The host never reads it, and so never waits.
//
// Digits that are the same in every key take no pass. If the top few split the rows into buckets
// that fit shared memory, only they take passes, and `finish_buckets` does the rest in one more.
// Should a bucket then prove too large or too crowded, a second schedule sorts by every digit.
#pragma once

#include "common/integers.cuh"

constexpr u32 DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS, MOST_PLACES = 8;

template <class Order>
constexpr u32 PLACES = Order::RANK_BITS == 0 ? 1 : (Order::RANK_BITS + DIGIT_BITS - 1) / DIGIT_BITS;

template <class Order>
__device__ u32 digit_of(typename Order::Key key, u32 place) {
  return u32(Order::rank(key) >> place * DIGIT_BITS) % DIGITS;
}

struct Schedule {
  u32 passes;
  u32 places;  // Four bits for each pass, the first lowest.
  u32 tickets;
  u32 finished_tiles;

  __device__ u32 place(u32 pass) const { return places >> 4 * pass & 15; }
};

// It must start as zero.
struct SortPlan {
  u32 starts[MOST_PLACES][DIGITS];  // First the counts.
  Schedule schedules[2];
  u32 counted_blocks;
  u32 varying_places;  // As in a schedule, and filled up with a place that does not vary.
  u32 unsorted_bits;   // Of those places, what the first schedule leaves.
  u32 has_overflowed;
};
// `PLAN_BYTES` in operators/src/sort/gpu_radix.rs.
static_assert(sizeof(SortPlan) <= 8448);
