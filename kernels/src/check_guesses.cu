// Defers each transaction that has guessed at a record which an earlier one of its epoch writes.
#include "device/declaration.cuh"

template <u32 THREADS>
__global__ __launch_bounds__(THREADS) void check_guesses(Store store, const Guess* guesses, u64 length,
                                                         const u32* starts, Status* statuses, Control* control) {
  if (element() >= length) return;
  const Guess guess = guesses[element()];
  if (guess.transaction == NO_TRANSACTION) return;
  const RawTable& table = store.tables[guess.table];
  bool holds = true;
  table.for_rows(guess.first, guess.last, [&](u64, u32 row) {
    return holds = store.latest(table, row, table.tags_of(row), starts[guess.transaction]) == PREVIOUS;
  });
  if (holds) return;
  if (statuses[guess.transaction] == Status::ADDING) atomicMax(&control->spoiler, ~guess.transaction);
  statuses[guess.transaction] = Status::DEFERRED;
}
