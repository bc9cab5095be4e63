// What a procedure sees as it declares its transaction. Mirrors operators/src/transactions/procedures/declaration.rs.
#pragma once

#include "device/epoch.cuh"
#include "device/store.cuh"

constexpr u32 MOST_ADDITIONS = 32;
// In a place of a log that was reserved and not used.
constexpr u32 NO_TRANSACTION = ~0u;

// An access in a log, where they lie in no order.
struct LoggedAccess {
  Access access;
  u32 transaction;
  u32 place;
};

// Some keys of a table, which a transaction has taken to be as the last epoch left them.
struct Guess {
  u64 first;
  u64 last;
  u32 table;
  u32 transaction;
};

// One pass over the transactions. The first logs counters and amounts, and the second accesses and guesses.
struct Pass {
  const void* requests;
  const Status* given;
  u32* addition_counts;
  u32* operation_counts;  // This and the next two are null in the first.
  Status* statuses;
  u8* reasons;
  void* logs[2];
  u64 room[2];
  u64 transactions;
};
static_assert(sizeof(Pass) == 88);

// Adds one thread's entries to a log. It reserves several places at once, since it has to wait for each reservation,
// and always equally many, since only then does the compiler make one atomic operation of a whole warp's.
// A log that is full goes on counting, and the host then repeats the pass with more room.
template <class Entry, u32 LOG>
class Logger {
 public:
  __device__ void add(const Pass& pass, Control& control, Entry entry) {
    if (left == 0) left = BATCH, next = atomicAdd(&control.logged[LOG], BATCH);
    if (next < pass.room[LOG]) static_cast<Entry*>(pass.logs[LOG])[next] = entry;
    ++next, --left;
  }

  __device__ void close(const Pass& pass) const {
    for (u64 place = next; place < min(next + left, pass.room[LOG]); ++place)
      static_cast<Entry*>(pass.logs[LOG])[place] = {.transaction = NO_TRANSACTION};
  }

 private:
  static constexpr u32 BATCH = 8;

  u64 next = 0;
  u32 left = 0;
};

class Declaration {
 public:
  // The additions are kept apart, since an object with an array that is indexed at run time leaves the registers.
  struct Additions {
    u32 counters[MOST_ADDITIONS];
    u64 amounts[MOST_ADDITIONS];
  };

  __device__ Declaration(const Store& store, const Pass& pass, Control& control, u32 number, Additions& room)
      : store(store), pass(pass), control(control), number(number), counters(room.counters), amounts(room.amounts) {}

  template <class Record>
  __device__ void read(Table<Record> table, u64 key) {
    declare(table, key, false);
  }

  template <class Record>
  __device__ void write(Table<Record> table, u64 key) {
    declare(table, key, true);
  }

  template <class Record>
  __device__ const Record* get(Table<Record> table, u64 key) {
    const RawTable& raw = find(table);
    if (is_second()) guesses.add(pass, control, {key, key, table.number, number});
    const u32 row = raw.row_of(key);
    return row == NO_ROW ? nullptr : previous<Record>(raw, row);
  }

  template <class Record, class Visit>
  __device__ void range(Table<Record> table, u64 first, u64 last, Visit visit) {
    const RawTable& raw = find(table);
    raw.for_rows(first, last, [&](u64 key, u32 row) {
      const Record* record = previous<Record>(raw, row);
      const bool goes_on = !record || visit(key, *record);
      if (!goes_on) last = key;
      return goes_on;
    });
    if (is_second()) guesses.add(pass, control, {first, last, table.number, number});
  }

  __device__ i64 counter(Counters set, u64 index) { return add(set, index, 0); }

  __device__ i64 add(Counters set, u64 index, i64 amount) {
    const u32 counter = store.counter_number(set, index);
    if (counter == NO_ROW) control.fail(Fault::OUTSIDE, number);
    u32 own = 0;
    while (own < additions && counters[own] != counter) ++own;
    const u64 earlier = own < additions ? amounts[own] : 0;
    const i64 before = store.counter(counter, number) + earlier;
    if (amount == 0) return before;
    if (own == MOST_ADDITIONS) control.fail(Fault::TOO_MANY_ADDITIONS, number);
    if (is_second() && i128(before) + amount != i64(u64(before) + amount)) control.fail(Fault::OVERFLOWED, number);
    counters[own] = counter;
    amounts[own] = earlier + amount;
    additions = max(additions, own + 1);
    return before;
  }

  __device__ bool abort(u8 given) { return reason = given, false; }

  __device__ void finish(bool goes_on) {
    if (!goes_on) additions = operations = 0;
    if (is_second()) return conclude(goes_on);
    pass.addition_counts[number] = additions;
    for (u32 own = 0; own < additions; ++own) {
      const u64 place = atomicAdd(&control.logged[0], 1);
      if (place >= pass.room[0]) continue;
      static_cast<u64*>(pass.logs[0])[place] = SortedKeys::pair(counters[own], number);
      static_cast<u64*>(pass.logs[1])[place] = amounts[own];
    }
  }

 private:
  __device__ bool is_second() const { return pass.statuses; }

  // The transaction is deferred unless it has made the very additions that were settled for it.
  __device__ void conclude(bool goes_on) const {
    accesses.close(pass);
    guesses.close(pass);
    const u32 settled = pass.addition_counts ? pass.addition_counts[number] : 0;
    bool is_same = additions == settled;
    for (u32 own = 0; own < additions && is_same; ++own) {
      const u64 key = SortedKeys::pair(counters[own], number);
      const u32 place = store.additions.count_below(key);
      is_same = place < store.additions.length && store.additions.keys[place] == key &&
                store.sum_of_first(place + 1) - store.sum_of_first(place) == amounts[own];
    }
    if (!is_same && settled > 0) atomicMax(&control.spoiler, ~number);
    const Status running = additions > 0 ? Status::ADDING : Status::RUNNING;
    pass.statuses[number] = !is_same ? Status::DEFERRED : goes_on ? running : Status::ABORTED;
    pass.operation_counts[number] = is_same ? operations : 0;
    pass.reasons[number] = reason;
  }

  template <class Record>
  __device__ const RawTable& find(Table<Record> table) const {
    const RawTable* raw = store.find(table);
    if (!raw) control.fail(Fault::OUTSIDE, number);
    return *raw;
  }

  template <class Record>
  __device__ void declare(Table<Record> table, u64 key, bool is_write) {
    const RawTable& raw = find(table);
    if (is_second() && raw.index == NO_INDEX && key >= raw.rows) control.fail(Fault::OUTSIDE, number);
    if (is_second()) accesses.add(pass, control, {{key, table.number, is_write}, number, operations++});
  }

  template <class Record>
  __device__ const Record* previous(const RawTable& table, u32 row) const {
    const Step step = store.previous(table, row);
    return step.is_present ? reinterpret_cast<const Record*>(step.source) : nullptr;
  }

  const Store& store;
  const Pass& pass;
  Control& control;
  const u32 number;
  u32* const counters;
  u64* const amounts;
  u32 operations = 0, additions = 0;
  u8 reason = 0;
  Logger<LoggedAccess, 0> accesses;
  Logger<Guess, 1> guesses;
};
