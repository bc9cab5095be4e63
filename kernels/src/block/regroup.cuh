// Orders a tile by digit in shared memory, and claims a run of the output for each digit.
//
// Order within a digit is free, so a tile takes one atomic for each and waits for no other tile.
// Counting first and placing later takes two atomics for each row, but holds no ranks in registers.
#pragma once

#include "block/scan.cuh"

// For up to THREADS * DIGITS digits, with two words of shared memory for each. Every thread takes
// the steps in the order in which they stand here.
template <u32 THREADS, u32 DIGITS>
struct Regrouping {
  u32* starts;  // First the counts, and last the ends.
  u32* moves;   // From a place in the ordered tile to one in the output.
  u32 counts[DIGITS], claimed[DIGITS], first_start;
  u32 own_rows = 0;  // Those that have one of this thread's digits.

  __device__ explicit Regrouping(u32* shared) : starts(shared), moves(shared + THREADS * DIGITS) {
    for (u32 d = 0; d < DIGITS; ++d) starts[digit(d)] = 0;
    __syncthreads();
  }

  __device__ void count(u32 digit) { atomicAdd(&starts[digit], 1); }

  // `take(digit, rows)` gives the start of a run in the output.
  template <class Take>
  __device__ void claim(Take take) {
    __syncthreads();
    for (u32 d = 0; d < DIGITS; ++d) {
      own_rows += counts[d] = starts[digit(d)];
      claimed[d] = counts[d] > 0 ? take(digit(d), counts[d]) : 0;
    }
    first_start = block_exclusive_sum(own_rows).before;
    for (u32 d = 0, start = first_start; d < DIGITS; start += counts[d++]) starts[digit(d)] = start;
    __syncthreads();
  }

  __device__ u32 place(u32 digit) { return atomicAdd(&starts[digit], 1); }

  // The claims are first used here, so that placing hides their latency. A barrier must follow.
  __device__ void set_moves() {
    for (u32 d = 0, start = first_start; d < DIGITS; start += counts[d++]) moves[digit(d)] = claimed[d] - start;
  }

 private:
  __device__ static u32 digit(u32 d) { return threadIdx.x * DIGITS + d; }
};
