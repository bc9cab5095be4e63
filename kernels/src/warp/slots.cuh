// The state of a group is some slots, each a word that starts as zero. Mirrors operators/src/group/slots.rs.
#pragma once

#include "common/list.cuh"
#include "warp/exchange.cuh"

// A compensated sum adds what it loses in rounding to the slot after it.
enum Fold { ADD, MAX, ADD_FLOAT, ADD_COMPENSATED };

constexpr u32 NO_GROUP = ~0u;

// What rounding takes from the sum of two floats (Knuth's TwoSum).
__device__ inline double rounding_error(double a, double b) {
  const double sum = a + b, part_of_b = sum - a;
  return (a - (sum - part_of_b)) + (b - part_of_b);
}

template <class Folds>
struct Slots {
  static constexpr u32 COUNT = Folds::SIZE;
  u64 words[COUNT + 1];  // An array cannot be empty, and the last word is never used.

  // The slots of one group lie so many words apart.
  __device__ static Slots load(const u64* first, u32 stride = 1) {
    Slots slots = {};
#pragma unroll
    for (u32 i = 0; i < COUNT; ++i) slots.words[i] = first[i * stride];
    return slots;
  }

  __device__ void store(u64* first, u32 stride) const {
#pragma unroll
    for (u32 i = 0; i < COUNT; ++i) first[i * stride] = words[i];
  }

  __device__ Slots with(Slots other) const {
#pragma unroll
    for (u32 i = 0; i < COUNT; ++i) {
      const double a = __longlong_as_double(words[i]), b = __longlong_as_double(other.words[i]);
      if (Folds::at(i) == ADD) other.words[i] += words[i];
      else if (Folds::at(i) == MAX) other.words[i] = max(other.words[i], words[i]);
      else other.words[i] = __double_as_longlong(a + b);
      if (Folds::at(i) == ADD_COMPENSATED) other.add_float(i + 1, rounding_error(a, b));
    }
    return other;
  }

  // Every lane gets the total.
  __device__ Slots over_warp() const {
    Slots total = *this;
#pragma unroll 1
    for (u32 step = 1; step < LANES; step *= 2) {
      Slots other = {};
#pragma unroll
      for (u32 i = 0; i < COUNT; ++i) other.words[i] = from_lane(total.words[i], lane_id() ^ step);
      total = total.with(other);
    }
    return total;
  }

  // Shared memory has no addition of 64 bits, so there the halves are added one after the other.
  template <bool IS_SHARED>
  __device__ void add_atomically(u64* first, u32 stride) {
#pragma unroll
    for (u32 i = 0; i < COUNT; ++i) {
      u64* const slot = first + i * stride;
      if (Folds::at(i) == ADD && IS_SHARED) {
        u32* const halves = reinterpret_cast<u32*>(slot);
        const u32 low = words[i], high = (words[i] >> 32) + (atomicAdd(halves, low) > ~low);
        if (high != 0) atomicAdd(halves + 1, high);
      } else if (Folds::at(i) == ADD) {
        if (words[i] != 0) atomicAdd(slot, words[i]);
      } else if (Folds::at(i) == MAX) {
        if (words[i] > *static_cast<volatile u64*>(slot)) atomicMax(slot, words[i]);
      } else {
        const double added = __longlong_as_double(words[i]), before = atomicAdd(reinterpret_cast<double*>(slot), added);
        if (Folds::at(i) == ADD_COMPENSATED) add_float(i + 1, rounding_error(before, added));
      }
    }
  }

  // The whole warp calls this, with NO_GROUP in the lanes that have no row.
  //
  // Floats are added in shared memory by trying until no other thread interferes, which for one frequent group would
  // take time quadratic in the lanes. So if many lanes have the group of the first, they are added up beforehand.
  __device__ void add_to_shared(u64* groups, u32 group, u32 stride) {
    if constexpr (Folds::has(ADD_FLOAT)) {
      const u32 frequent = from_lane(group, 0);
      if (frequent != NO_GROUP && __popc(__ballot_sync(ALL_LANES, group == frequent)) >= LANES / 4) {
        const Slots total = (group == frequent ? *this : Slots{}).over_warp();
        if (lane_id() == 0) *this = total;
        else if (group == frequent) group = NO_GROUP;
      }
    }
    if (group != NO_GROUP) add_atomically<true>(groups + group, stride);
  }

 private:
  __device__ void add_float(u32 i, double more) {
    words[i] = __double_as_longlong(__longlong_as_double(words[i]) + more);
  }
};
