// An epoch's transactions, on their way to running. Mirrors operators/src/transactions/{work,fault}.rs.
#pragma once

#include "common/versions.cuh"
#include "device/ordering.cuh"

enum class Status : u8 { ABORTED, COMMITTED, DEFERRED, DONE, RUNNING, ADDING };
enum class Fault : u32 { NONE, STALLED, UNDECLARED, ABSENT, LATE_ABORT, OUTSIDE, OVERFLOWED, TOO_MANY_ADDITIONS };

// It must start as zero. Claims have a cache line of their own, since waiting threads read the fault.
struct Control {
  u32 fault;
  u32 faulty_transaction;
  u32 spoiler;  // The complement of the first transaction that was deferred after its additions had been settled.
  u32 unused;
  u64 logged[2];
  u32 padding[24];
  u32 claimed;

  // A procedure cannot go on without its record, so its thread ends here.
  __device__ void fail(Fault cause, u32 transaction) {
    if (atomicCAS(&fault, 0u, u32(cause)) == 0) faulty_transaction = transaction;
    end_thread();
  }
};
static_assert(sizeof(Control) == 136);

// An operation as a procedure declares it.
struct Access {
  u64 key;
  u32 table;
  u32 is_write;
};

struct Work {
  const u32* starts;
  const u32* records;
  const Versions* plan;
  const Access* accesses;  // Null if the host has declared the operations. Every transaction then runs.
  const void* arguments;
  void* outputs;
  Status* statuses;
  u8* reasons;
  u64 transactions;
  u64 patience_nanoseconds;
};
static_assert(sizeof(Work) == 80);

// The index of a thread that has one element to itself.
__device__ inline u64 element() { return u64(blockIdx.x) * blockDim.x + threadIdx.x; }

// Whether a type is laid out as the Rust type of this size and alignment can be.
template <class T, u32 BYTES, u32 ALIGNMENT>
constexpr bool HAS_LAYOUT = (__is_empty(T) ? 0 : sizeof(T)) == BYTES && alignof(T) <= ALIGNMENT;
