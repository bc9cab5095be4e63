// What a procedure sees of its transaction. Mirrors operators/src/transactions/transaction.rs.
#pragma once

#include "block/prefetch.cuh"
#include "device/store.cuh"
#include "warp/exchange.cuh"

enum class Fault : u32 { NONE, STALLED, UNDECLARED };

// It must start as zero. Claims have a cache line of their own, since waiting threads read the fault.
struct Control {
  u32 fault;
  u32 faulty_transaction;
  u32 padding[30];
  u32 claimed;
};

struct Epoch {
  const u32* starts;
  const u32* records;
  const Versions* plan;
  Control* control;
  u64 transactions;
  u64 patience_nanoseconds;
};
static_assert(sizeof(Epoch) == 48);

// WIDTH threads, one or a whole warp, run it together. Each locates one of the next WIDTH operations.
template <u32 WIDTH>
class TransactionOf {
 public:
  __device__ TransactionOf(const Store& store, const Epoch& epoch, u32 number)
      : store(store),
        epoch(epoch),
        number(number),
        begin(epoch.starts[number]),
        end(epoch.starts[number + 1]),
        next(begin) {}

  __device__ static u32 lane() { return threadIdx.x % WIDTH; }

  template <class Record>
  __device__ const Record& read() {
    return perform<Record>(false);
  }

  template <class Record>
  __device__ Record& write() {
    return perform<Record>(true);
  }

  template <class T>
  __device__ static T broadcast(T value, u32 lane) {
    if constexpr (WIDTH == 1) return value;
    else return from_lane(value, lane);
  }

  // Writes that were left out, or all if it aborted, pass on what they found.
  __device__ void finish(bool has_committed) {
    if (!has_committed) next = begin;
    while (next < end) {
      const u32 holder = advance();
      if (broadcast(held.target, holder)) open(holder);
    }
    if (!has_written) return;
    converge();
    release_fence();
    for (u32 operation = begin + lane(); operation < end; operation += WIDTH) {
      if (end - begin > WIDTH) locate(operation);
      if (held.target) store_relaxed(held.target_tag, own_tag() + 1);
    }
  }

 private:
  __device__ static void converge() {
    if constexpr (WIDTH > 1) __syncwarp();
  }

  __device__ u64 own_tag() const { return store.first_tag + 2 * u64(number); }
  __device__ void locate(u32 operation) { held = store.locate(epoch.records[operation], epoch.plan[operation]); }

  // Gives the lane that holds the next operation.
  __device__ u32 advance() {
    const u32 holder = (next - begin) % WIDTH;
    if (holder == 0 && next + lane() < end) locate(next + lane());
    ++next;
    return holder;
  }

  template <class Record>
  __device__ Record& perform(bool is_write) {
    static_assert(alignof(Record) <= sizeof(uint4));
    if (next == end) fail(Fault::UNDECLARED);
    const u32 holder = advance();
    if (!broadcast((held.target != nullptr) == is_write && held.holds<Record>(), holder)) fail(Fault::UNDECLARED);
    return *reinterpret_cast<Record*>(open(holder));
  }

  // Waits for the operation's source, and gives that, or for a write a copy in its own version.
  __device__ uint4* open(u32 holder) {
    if (!broadcast(lane() != holder || is_ready(), holder)) {
      // Others wait for this transaction in turn, so its later operations should find their records near.
      if (lane() > holder && next + lane() - holder <= end) prefetch<1>(held.source, held.record_bytes);
      if (!broadcast(lane() != holder || await(), holder)) fail(Fault::STALLED);
    }
    if (lane() == holder && held.target) store_relaxed(held.target_tag, own_tag());
    converge();
    auto *source = (uint4*)broadcast(held.source, holder), *target = (uint4*)broadcast(held.target, holder);
    if (!target) return source;
    has_written = true;
    const u32 units = div_ceil(broadcast(held.record_bytes, holder), sizeof(uint4));
    for (u32 unit = lane(); unit < units; unit += 2 * WIDTH) {
      const uint4 first = source[unit], second = source[min(unit + WIDTH, units - 1)];
      target[unit] = first;
      if (unit + WIDTH < units) target[unit + WIDTH] = second;
    }
    converge();
    return target;
  }

  __device__ bool is_readable(u64 tag) const { return tag == own_tag() || (tag >= store.first_tag && tag % 2 == 1); }
  __device__ bool is_ready() const { return !held.source_tag || is_readable(load_acquire(held.source_tag)); }

  // Each acquire empties the multiprocessor's cache, so the polls are relaxed.
  __device__ bool await() const {
    const u64 start = nanoseconds();
    const volatile u32& fault = epoch.control->fault;
    for (u32 polls = 1; !is_readable(load_relaxed(held.source_tag)); ++polls) {
      if (polls % 64 == 0 && (fault || nanoseconds() - start > epoch.patience_nanoseconds)) return false;
      __nanosleep(20);
    }
    return is_ready();
  }

  // A procedure cannot go on without its record, so its threads end here.
  __device__ void fail(Fault fault) const {
    if (atomicCAS(&epoch.control->fault, 0u, u32(fault)) == 0) epoch.control->faulty_transaction = number;
    end_thread();
  }

  const Store& store;
  const Epoch& epoch;
  const u32 number, begin, end;
  u32 next;
  bool has_written = false;
  Step held = {};
};
