// What the transactions of a running epoch have in common, and how they find and wait for each other's versions.
//
// The long functions are not inlined. A procedure uses them many times over, and several procedures together would then
// be far larger than the instruction cache.
#pragma once

#include "device/epoch.cuh"
#include "device/store.cuh"

// NVRTC 12.0 overflows its stack as it optimises loops around these calls. There, the wait for a source is the one
// call.
#if defined(__CUDACC_VER_MAJOR__) && __CUDACC_VER_MAJOR__ == 12
#define APART
#define APART_IN_CUDA_12 __noinline__
#else
#define APART __noinline__
#define APART_IN_CUDA_12
#endif

// Each block has a copy, since every acquire empties the multiprocessor's cache.
struct Shared {
  static constexpr u32 MOST_TABLES = 32;

  Store store;
  Work work;
  Control* control;
  RawTable tables[MOST_TABLES];

  // All threads of the block must call this first.
  __device__ void load(const Store& given_store, const Work& given_work, Control* given_control) {
    const bool has_room = given_store.table_count <= MOST_TABLES;
    for (u32 table = threadIdx.x; has_room && table < given_store.table_count; table += blockDim.x)
      tables[table] = given_store.tables[table];
    if (threadIdx.x == 0) {
      store = given_store, work = given_work, control = given_control;
      if (has_room) store.tables = tables;
    }
    __syncthreads();
  }
};

__device__ __forceinline__ Shared& shared() {
  __shared__ Shared own;
  return own;
}

// Pauses between polls, for as long as the epoch has not failed and its patience lasts.
class Waiting {
 public:
  __device__ bool pause() {
    if (polls++ == 0) start = nanoseconds();
    const volatile u32& fault = shared().control->fault;
    if (polls % 64 == 0 && (fault || nanoseconds() - start > shared().work.patience_nanoseconds)) return false;
    __nanosleep(20);
    return true;
  }

 private:
  u64 start = 0;
  u32 polls = 0;
};

__device__ APART inline void fail_epoch(Fault fault, u32 transaction) { shared().control->fail(fault, transaction); }

__device__ APART inline Step locate(u32 operation) {
  return shared().store.locate(shared().work.records[operation], shared().work.plan[operation]);
}

// For a transaction whose operations start at `begin`. No version that it asks for is later than its own, so one from
// there on is its own.
__device__ inline bool is_readable(u64 tag, u32 begin) {
  return tag >= shared().store.tag_of(begin) || (tag >= shared().store.first_tag && tag & PUBLISHED);
}

// Gives the tag once it is readable, or 0 if that takes too long. The polls are relaxed, to spare the cache.
__device__ APART inline u64 await_tag(const u64* tag, u32 begin) {
  for (Waiting waiting; !is_readable(load_relaxed(tag), begin);)
    if (!waiting.pause()) return 0;
  return load_acquire(tag);
}

// Whether every version that these operations take from others has been published.
__device__ APART inline bool can_start(u32 begin, u32 end) {
  const auto& [store, work, control, tables] = shared();
  for (u32 operation = begin; operation < end; ++operation) {
    const int source = work.plan[operation].source;
    bool is_known = source == PREVIOUS;
    for (u32 earlier = begin; earlier < operation; ++earlier)
      is_known |= work.records[earlier] == work.records[operation] && work.plan[earlier].is_write();
    if (!is_known &&
        !is_readable(load_relaxed(source >= 0 ? store.slot_tags + source : locate(operation).source_tag), begin))
      return false;
  }
  return true;
}

// Publishes the writes among every so many of these operations.
__device__ APART inline void publish_writes(u32 begin, u32 end, u32 stride) {
  for (u32 operation = begin; operation < end; operation += stride)
    if (shared().work.plan[operation].is_write()) atomicOr(locate(operation).target_tag, PUBLISHED);
}

// A row's record as the writes before `position` leave it, or null if there is none.
__device__ APART inline const u8* latest_record(const RawTable& table, u32 row, u32 position, u32 begin,
                                                u32 transaction) {
  const Tags tags = table.tags_of(row);
  const int version = shared().store.latest(table, row, tags, position);
  const Step step = shared().store.locate(table, row, tags, {version, version});
  if (!step.source_tag) return step.is_present ? step.source : nullptr;
  const u64 tag = await_tag(step.source_tag, begin);
  if (tag == 0) fail_epoch(Fault::STALLED, transaction);
  return tag & PRESENT ? step.source : nullptr;
}
