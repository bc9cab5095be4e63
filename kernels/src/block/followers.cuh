// Further columns that follow a tile's keys to their places, one after another.
#pragma once

#include "block/items.cuh"

// Mirrors `RawFollowers` in operators/src/partition/gpu.rs.
struct Followers {
  struct Column {
    const u8* from;
    u8* to;
    u64 width;
  } columns[64];
  u64 count;
};
static_assert(sizeof(Followers) == 1544);

// Calls `visit` with a zero of the unsigned type that has so many bytes.
template <class Visit>
__device__ void with_width(u32 width, Visit visit) {
  if (width == 8) visit(u64());
  else if (width == 4) visit(u32());
  else if (width == 2) visit(u16());
  else visit(u8());
}

// Row i of a thread goes to `places[i]` of the ordered tile, and row i of that tile to `targets[i]` of the output.
template <class Rows>
struct Moves {
  u32 begin, length, places[Rows::ITEMS], targets[Rows::ITEMS];

  // The tile's memory may still be in use until this has met a barrier. Addresses go by the width as a variable, since
  // the compiler would otherwise keep those of every width in registers.
  __device__ void follow(const Followers& followers, u64* ordered) const {
#pragma unroll 1
    for (u32 index = 0; index < followers.count; ++index) {
      const Followers::Column& column = followers.columns[index];
      const u32 width = column.width;
      const u8* const from = column.from + u64(begin + threadIdx.x) * width;
      u64 values[Rows::ITEMS];
      with_width(width, [&](auto zero) {
        const auto* const own = reinterpret_cast<const decltype(zero)*>(from);
        Rows::striped(length, [&](u32 i, u32) { values[i] = __ldg(own + i * Rows::THREADS); });
      });
      __syncthreads();
      Rows::striped(length, [&](u32 i, u32) { ordered[places[i]] = values[i]; });
      __syncthreads();
      with_width(width, [&](auto zero) {
        Rows::striped(length, [&](u32 i, u32 place) {
          *reinterpret_cast<decltype(zero)*>(column.to + u64(targets[i]) * width) = ordered[place];
        });
      });
    }
  }
};
