// Rows of a grouping on their way to a later phase. Mirrors `Format` in operators/src/group/records.rs.
#pragma once

#include "common/list.cuh"

// A head is a key of one word, or else the key's hash. A payload has the other words, each at an offset and with a
// width in bits. A negative width is for a number with a sign, and a width of 0 for one that is always 1.
template <u32 KEYS, class Head, class Unit, u32 UNITS, class Offsets, class Widths>
struct Records {
  static constexpr u32 IN_HEAD = KEYS == 1;
  Head* heads;
  Unit* payloads;

  __device__ void store(u64 index, const u64* words, u64 hash) const {
    u64 units[UNITS + 1] = {};
#pragma unroll
    for (u32 i = 0; i < Widths::SIZE; ++i)
      if (bits(i) > 0)
        units[Offsets::at(i) / 64] |= (words[IN_HEAD + i] & ~0ull >> (64 - bits(i))) << Offsets::at(i) % 64;
    heads[index] = IN_HEAD ? words[0] : hash;
#pragma unroll
    for (u32 i = 0; i < UNITS; ++i) payloads[index * UNITS + i] = units[i];
  }

  __device__ void load(u64 index, u64* words) const {
    if (IN_HEAD) words[0] = heads[index];
#pragma unroll
    for (u32 i = 0; i < Widths::SIZE; ++i) {
      words[IN_HEAD + i] = 1;
      if (bits(i) == 0) continue;
      const u64 raised = u64(payloads[index * UNITS + Offsets::at(i) / 64]) << (64 - bits(i) - Offsets::at(i) % 64);
      words[IN_HEAD + i] = Widths::at(i) < 0 ? u64(i64(raised) >> (64 - bits(i))) : raised >> (64 - bits(i));
    }
  }

 private:
  __device__ static constexpr u32 bits(u32 i) { return Widths::at(i) < 0 ? -Widths::at(i) : Widths::at(i); }
};
