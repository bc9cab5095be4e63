// Runs an epoch's transactions. Threads that are running claim them in serial order, so the oldest
// unfinished one never waits.
#include "device/transaction.cuh"

// Defines `Transaction` and `user_procedure`. See operators/src/transactions/gpu.rs.
#include "user.cuh"

template <class Function>
struct Signature;

template <class ArgumentsType, class OutputType>
struct Signature<bool (*const)(Transaction&, const ArgumentsType&, OutputType&)> {
  using Arguments = ArgumentsType;
  using Output = OutputType;
};

template <u32 ARGUMENT_BYTES, u32 ARGUMENT_ALIGNMENT, u32 OUTPUT_BYTES, u32 THREADS, u32 BLOCKS>
__global__ __launch_bounds__(THREADS, BLOCKS) void execute_epoch(const __grid_constant__ Store store,
                                                                 const __grid_constant__ Work work, Control* control) {
  using Arguments = typename Signature<decltype(user_procedure)>::Arguments;
  using Output = typename Signature<decltype(user_procedure)>::Output;
  static_assert(HAS_LAYOUT<Arguments, ARGUMENT_BYTES, ARGUMENT_ALIGNMENT>,
                "the arguments are not laid out as the Rust type is");
  static_assert(HAS_LAYOUT<Output, OUTPUT_BYTES, 256>, "the output's size is not that of the Rust type");
  shared().load(store, work, control);
  const volatile u32& fault = control->fault;
  for (;;) {
    u32 number = 0;
    if (Transaction::lane() == 0) number = atomicAdd(&control->claimed, 1) | -u32(fault != 0);
    number = Transaction::broadcast(number, 0);
    if (number >= work.transactions) return;

    // One that does not run may have writes in the plan, which others wait for.
    const Status status = work.accesses ? work.statuses[number] : Status::RUNNING;
    const bool runs = status >= Status::RUNNING;
    const u32 begin = work.starts[number], end = work.starts[number + 1];
    Transaction transaction(number, begin, end, end, status == Status::ADDING);
    Output output{};
    const Arguments& arguments = static_cast<const Arguments*>(work.arguments)[number];
    const bool commits = runs && Transaction::broadcast(user_procedure(transaction, arguments, output), 0);
    const u8 reason = transaction.finish(commits);
    if (Transaction::lane() > 0 || !runs) continue;
    work.statuses[number] = commits ? Status::COMMITTED : Status::ABORTED;
    work.reasons[number] = reason;
    if constexpr (OUTPUT_BYTES > 0) static_cast<Output*>(work.outputs)[number] = output;
  }
}
