// What a join's lookups give: totals, or else a hit for each probe row. Mirrors operators/src/join/hits.rs.
#pragma once

#include "common/keyed.cuh"
#include "warp/totals.cuh"

constexpr u32 HIT_TILE = 2048;

// How many rows of the result a hit makes. A span is a run of sorted build rows.
enum class Weight : u32 { FOUND, LONE, SPAN };

__device__ inline u64 span_of(u32 start, u32 rows) { return start | u64(rows) << 32; }

// It must start as zero.
struct Summary {
  Totals totals;
  u32 has_repeats;
  u32 overflows;
};
static_assert(sizeof(Summary) == 48);

template <class Probe, class Value>
struct Hits {
  Columns<Probe> rows;
  u8* found;  // Null if only totals are wanted.
  Value* values;
  Summary* summary;
  u64 sign;
  Weight weight;
  u32 sums_values;

  __device__ bool needs_values() const { return found || weight == Weight::SPAN || sums_values; }

  __device__ void add(ThreadTotals& totals, u32 index, Probe row, bool is_found, u64 value) const {
    if (found) {
      rows.store(index, row);
      found[index] = is_found;
      if constexpr (IS_CARRIED<Value>) values[index] = value;
      return;
    }
    const u32 copies = weight == Weight::SPAN ? value >> 32 : is_found == (weight == Weight::FOUND);
    if (sums_values) totals.add(Row<u32, Value>::of(0, value), copies, sign);
    else totals.add(row, copies, sign);
  }

  // The whole block calls this. Its warps meet in shared memory, since all blocks add to one place.
  __device__ void publish(const ThreadTotals& totals) const {
    constexpr u32 WORDS = sizeof(Totals) / 8;
    __shared__ u64 of_block[WORDS];
    if (found) return;
    if (threadIdx.x < WORDS) of_block[threadIdx.x] = 0;
    __syncthreads();
    totals.publish(reinterpret_cast<Totals*>(of_block));
    __syncthreads();
    if (threadIdx.x < WORDS && of_block[threadIdx.x] > 0)
      atomicAdd(reinterpret_cast<u64*>(summary) + threadIdx.x, of_block[threadIdx.x]);
  }

  __device__ u32 copies(u32 index) const {
    if constexpr (sizeof(Value) == 8)
      if (weight == Weight::SPAN) return values[index] >> 32;
    return (found[index] != 0) == (weight == Weight::FOUND);
  }
};
static_assert(sizeof(Hits<Row<u32, u32>, u32>) == 56);
