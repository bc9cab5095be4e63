// What a procedure sees of its transaction. Mirrors operators/src/transactions/transaction.rs.
#pragma once

#include "block/prefetch.cuh"
#include "device/running.cuh"
#include "warp/exchange.cuh"

// WIDTH threads, one or a whole warp, run it together. Each locates one operation of a window of WIDTH.
template <u32 WIDTH>
class TransactionOf {
 public:
  // It has the operations from `begin` to `end`. Its undeclared reads see no write from `horizon` on.
  __device__ TransactionOf(u32 number, u32 begin, u32 end, u32 horizon, bool has_committed)
      : number(number),
        begin(begin),
        end(end),
        horizon(horizon),
        next(begin),
        published(begin),
        window(begin - WIDTH),
        has_committed(has_committed) {}

  __device__ static u32 lane() { return threadIdx.x % WIDTH; }

  template <class T>
  __device__ static T broadcast(T value, u32 lane) {
    if constexpr (WIDTH == 1) return value;
    else return from_lane(value, lane);
  }

  __device__ u32 remaining() const { return end - next; }

  __device__ u64 key() const {
    if (next == end || !shared().work.accesses) fail(Fault::UNDECLARED);
    return shared().work.accesses[next].key;
  }

  __device__ bool exists() { return await_source(upcoming()); }

  template <class Record>
  __device__ const Record& read() {
    const u32 holder = expect<Record>(false);
    if (!await_source(holder)) fail(Fault::ABSENT);
    ++next;
    return *reinterpret_cast<const Record*>(broadcast(held.source, holder));
  }

  template <class Record>
  __device__ Record& write() {
    const u32 holder = expect<Record>(true);
    if (!await_source(holder)) fail(Fault::ABSENT);
    return *reinterpret_cast<Record*>(copy_source(holder));
  }

  template <class Record>
  __device__ void insert(const Record& record) {
    uint4* target = claim(expect<Record>(true), true);
    if (lane() != 0) return;
    *reinterpret_cast<Record*>(target) = record;
    // Versions are copied in whole units, so the padding after the record must be written too.
    for (u32 byte = sizeof(Record); byte % sizeof(uint4) != 0; ++byte) reinterpret_cast<u8*>(target)[byte] = 0;
  }

  __device__ void remove() {
    const u32 holder = upcoming();
    if (!broadcast(held.target, holder)) fail(Fault::UNDECLARED);
    claim(holder, false);
  }

  __device__ void skip() {
    const u32 holder = upcoming();
    if (!broadcast(held.target, holder)) ++next;
    else if (await_source(holder)) copy_source(holder);
    else claim(holder, false);
  }

  __device__ bool abort(u8 given) { return reason = given, false; }

  __device__ void commit() {
    has_committed = true;
    stay_together();
    publish();
  }

  // A part starts only once nothing can keep it waiting for another part, so no lane holds up its neighbours.
  template <class Perform>
  __device__ void side_by_side(u32 parts, u32 operations, Perform perform) {
    if (u64(parts) * operations > remaining()) fail(Fault::UNDECLARED);
    commit();
    for (u32 first = lane(); first < parts; first += 32 * WIDTH) {
      Waiting waiting;
      for (u32 pending = ~0u >> (32 - min(div_ceil(parts - first, WIDTH), 32u)); pending;) {
        const u32 before = pending;
        for (u32 rest = pending; rest; rest &= rest - 1) {
          const u32 bit = __ffs(rest) - 1, index = first + bit * WIDTH, start = next + index * operations;
          if (!can_start(start, start + operations)) continue;
          TransactionOf<1> part(number, start, start + operations, min(next, horizon), true);
          perform(part, index);
          part.finish(true);
          pending ^= 1u << bit;
        }
        if (pending != before) waiting = {};
        else if (!waiting.pause()) fail(Fault::STALLED);
      }
    }
    published = next += parts * operations;
    stay_together();
  }

  // This and the next two need no other lane.
  template <class Record>
  __device__ const Record* get(Table<Record> table, u64 key) const {
    const RawTable& raw = find(table);
    const u32 row = raw.row_of(key);
    return row == NO_ROW ? nullptr : latest<Record>(raw, row);
  }

  template <class Record, class Visit>
  __device__ void range(Table<Record> table, u64 first, u64 last, Visit visit) const {
    const RawTable& raw = find(table);
    raw.for_rows(first, last, [&](u64 key, u32 row) {
      const Record* record = latest<Record>(raw, row);
      return !record || visit(key, *record);
    });
  }

  __device__ i64 counter(Counters set, u64 index) const {
    const u32 counter = shared().store.counter_number(set, index);
    if (counter == NO_ROW) fail(Fault::OUTSIDE);
    return shared().store.counter(counter, number);
  }

  // Writes that were left out, or all if it aborted, pass on what they found. Gives the reason of an abort.
  __device__ u8 finish(bool commits) {
    stay_together();
    if (!commits && has_committed) fail(Fault::LATE_ABORT);
    if (!commits) next = begin;
    while (next < end) skip();
    publish();
    return reason;
  }

 private:
  __device__ static void converge() {
    if constexpr (WIDTH > 1) __syncwarp();
  }

  // A lane that has failed by itself has ended, and the others must not take values from it.
  __device__ static void stay_together() {
    if constexpr (WIDTH > 1)
      if (__ballot_sync(ALL_LANES, true) != ALL_LANES) end_thread();
    converge();
  }

  __device__ void fail(Fault fault) const { fail_epoch(fault, number); }

  // Gives the lane that holds the next operation. The record of the last one is no longer in use.
  __device__ u32 upcoming() {
    stay_together();
    if (next == end) fail(Fault::UNDECLARED);
    if (has_committed) publish();
    if (next - window >= WIDTH) {
      window = next;
      if (next + lane() < end) held = locate(next + lane());
    }
    return next - window;
  }

  template <class Record>
  __device__ u32 expect(bool is_write) {
    static_assert(alignof(Record) <= sizeof(uint4));
    const u32 holder = upcoming();
    const bool is_declared = (held.target != nullptr) == is_write && held.type.template is<Record>();
    if (!broadcast(is_declared, holder)) fail(Fault::UNDECLARED);
    return holder;
  }

  // Says whether the source is a record, and not the lack of one.
  __device__ APART_IN_CUDA_12 bool await_source(u32 holder) {
    if (!broadcast(lane() != holder || is_ready(held), holder)) {
      // Others wait for this transaction in turn, so its later operations should find their records near.
      if (lane() > holder && window + lane() < end) prefetch<1>(held.source, held.type.bytes);
      if (!broadcast(lane() != holder || await(held), holder)) fail(Fault::STALLED);
    }
    converge();
    return broadcast(held.is_present, holder);
  }

  // Performs the next operation, which is a write, and gives its version.
  __device__ uint4* claim(u32 holder, bool is_present) {
    if (lane() == holder) store_relaxed(held.target_tag, shared().store.tag_of(next) | is_present * PRESENT);
    ++next;
    has_unpublished = true;
    return reinterpret_cast<uint4*>(broadcast(held.target, holder));
  }

  __device__ uint4* copy_source(u32 holder) {
    // So many loads are in flight at once.
    constexpr u32 BATCH = WIDTH == 1 ? 4 : 2;
    const auto* source = reinterpret_cast<const uint4*>(broadcast(held.source, holder));
    const u32 units = div_ceil(broadcast(held.type.bytes, holder), sizeof(uint4));
    uint4* target = claim(holder, true);
    for (u32 unit = lane(); unit < units; unit += BATCH * WIDTH) {
      uint4 batch[BATCH];
#pragma unroll
      for (u32 i = 0; i < BATCH; ++i) batch[i] = source[min(unit + i * WIDTH, units - 1)];
#pragma unroll
      for (u32 i = 0; i < BATCH; ++i)
        if (unit + i * WIDTH < units) target[unit + i * WIDTH] = batch[i];
    }
    converge();
    return target;
  }

  __device__ void publish() {
    if (has_unpublished) {
      converge();
      release_fence();
      if (window <= published) {
        if (window + lane() >= published && window + lane() < next && held.target) atomicOr(held.target_tag, PUBLISHED);
      } else {
        publish_writes(published + lane(), next, WIDTH);
      }
    }
    published = next;
    has_unpublished = false;
  }

  __device__ bool is_ready(Step& step) const {
    if (!step.source_tag) return true;
    const u64 tag = load_acquire(step.source_tag);
    step.is_present = tag & PRESENT;
    return is_readable(tag, begin);
  }

  __device__ bool await(Step& step) const {
    const u64 tag = await_tag(step.source_tag, begin);
    step.is_present = tag & PRESENT;
    return tag != 0;
  }

  template <class Record>
  __device__ const RawTable& find(Table<Record> table) const {
    const RawTable* raw = shared().store.find(table);
    if (!shared().work.accesses) fail(Fault::UNDECLARED);
    if (!raw) fail(Fault::OUTSIDE);
    return *raw;
  }

  template <class Record>
  __device__ const Record* latest(const RawTable& table, u32 row) const {
    return reinterpret_cast<const Record*>(latest_record(table, row, min(next, horizon), begin, number));
  }

  const u32 number, begin, end, horizon;
  u32 next, published, window;
  bool has_committed, has_unpublished = false;
  u8 reason = 0;
  Step held = {};
};

// Some operations of a transaction, which one thread performs.
using Part = TransactionOf<1>;
