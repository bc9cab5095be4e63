// What a generated pipeline is made of, and how a sink's kernel runs it. See operators/src/pipeline/cuda.rs.
//
// A `Pipeline` has a `run` that takes ITEMS rows in each thread, and leaves WORDS words for each row that passes its
// filters. Every statement there goes over all of a thread's rows, so that their loads are in flight together.
#pragma once

#include "common/list.cuh"
#include "thread/primitives.cuh"
#include "warp/exchange.cuh"

#define EACH _Pragma("unroll") for (u32 i = 0; i < ITEMS; ++i)

// The addresses of the columns, and the query's literals. Mirrors `Arguments` in operators/src/pipeline/cuda.rs.
struct Arguments {
  u64 words[448];

  template <class T>
  __device__ T* address(u32 index) const {
    return reinterpret_cast<T*>(words[index]);
  }

  __device__ i128 wide_at(u32 index) const { return wide(words[index], words[index + 1]); }
  __device__ Text text_at(u32 index) const { return {address<u8>(index), words[index + 1]}; }
};

// A thread's rows. Those of a warp are one stretch of the tile, and neighbouring lanes have neighbouring rows.
template <u32 ITEMS>
struct Rows {
  u32 first;
  bool is_alive[ITEMS];
  u64* summary;  // Its first word is for a fault, and the sink has the others.

  __device__ Rows(u32 tile_start, u32 end, u64* summary)
      : first(tile_start + warp_id() * LANES * ITEMS + lane_id()), summary(summary) {
    EACH is_alive[i] = at(i) < end;
  }

  __device__ u32 at(u32 i) const { return first + i * LANES; }
  __device__ void filter(u32 i, bool passes) { is_alive[i] &= passes; }

  __device__ void raise(u32 i, u64 fault) {
    if (is_alive[i] && fault != 0) *summary = fault, is_alive[i] = false;
  }

  // This and the other loads read nothing for a row that has been dropped. A column's numbers are read once, so they
  // are marked to leave the L2 cache before the tables that the pipeline probes.
  template <class Stored>
  __device__ Stored load(u32 i, const Stored* column) const {
    Stored stored = 0;
    if (is_alive[i]) stored = __ldcs(column + first + i * LANES);
    return stored;
  }

  __device__ i128 load(u32 i, const i128* column) const {
    const u64* words = reinterpret_cast<const u64*>(column + at(i));
    return is_alive[i] ? wide(__ldg(words), __ldg(words + 1)) : 0;
  }

  // A chunk without nulls has no bits for its validity.
  __device__ bool load_bit(u32 i, const u8* bits, u32 first_bit) const {
    const u32 index = first_bit + at(i);
    u8 byte = 0xff;
    if (is_alive[i] && bits) byte = __ldg(bits + index / 8);
    return byte >> index % 8 & 1;
  }

  template <class Offset>
  __device__ Text load_text(u32 i, const Offset* offsets, const u8* heap) const {
    return is_alive[i] ? text_at(offsets, heap, at(i)) : Text{};
  }

  __device__ Text load_record(u32 i, const u8* records, u64 width) const {
    return is_alive[i] ? Text{records + at(i) * width, width} : Text{};
  }
};

// One tile, after it has passed through a pipeline.
template <class Pipeline>
struct Passed : Rows<Pipeline::ITEMS> {
  u64 words[Pipeline::ITEMS][Pipeline::WORDS];

  __device__ Passed(const Arguments& arguments, u32 tile_start, u32 end, u64* summary)
      : Rows<Pipeline::ITEMS>(tile_start, end, summary) {
    Pipeline::run(arguments, *this, words);
  }
};
