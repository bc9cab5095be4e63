// Counts a join's matches, and sums the probe side's payload over them, exactly.
#pragma once

#include "warp/scan.cuh"

// Mirrors `RawTotals` in operators/src/join/totals/sums.rs. The sum is kept as 32-bit limbs in wider
// counters, so that atomics need no carry.
struct Totals {
  u64 matches;
  u64 sum_limbs[4];
  u64 is_abandoned;
};
static_assert(sizeof(Totals) == 48);

class ThreadTotals {
 public:
  // `sign` is XORed into the payload to make it unsigned.
  template <class Row>
  __device__ void add(Row row, u32 matches, u64 sign) {
    matches_ += matches;
    if constexpr (Row::PAYLOAD_WORDS == 1) sum_ += u64(u32(row.payload() ^ sign)) * matches;
    if constexpr (Row::PAYLOAD_WORDS == 2) sum_ += u128(row.payload() ^ sign) * matches;
  }

  // The whole warp calls this.
  __device__ void publish(Totals* totals) const {
    const auto add = [](u64* total, u64 value) {
      value = warp_sum(value);
      if (lane_id() == 0 && value > 0) atomicAdd(total, value);
    };
    add(&totals->matches, matches_);
    for (u32 limb = 0; limb < 4; ++limb) add(&totals->sum_limbs[limb], u32(sum_ >> 32 * limb));
  }

 private:
  u64 matches_ = 0;
  u128 sum_ = 0;
};
