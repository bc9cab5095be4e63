// Puts the accesses of a log in serial order. It drops those of transactions that have no operations in the end.
#include "device/declaration.cuh"

template <u32 THREADS>
__global__ __launch_bounds__(THREADS) void order_accesses(const LoggedAccess* log, u64 length, const u32* starts,
                                                          Access* accesses) {
  if (element() >= length) return;
  const auto [access, transaction, place] = log[element()];
  if (transaction != NO_TRANSACTION && starts[transaction] < starts[transaction + 1])
    accesses[starts[transaction] + place] = access;
}
