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

template <class T, u32 BYTES, u32 ALIGNMENT>
constexpr bool HAS_LAYOUT = (__is_empty(T) ? 0 : sizeof(T)) == BYTES && alignof(T) <= ALIGNMENT;

template <u32 ARGUMENT_BYTES, u32 ARGUMENT_ALIGNMENT, u32 OUTPUT_BYTES, u32 THREADS, u32 BLOCKS,
          class Types = Signature<decltype(user_procedure)>, class Arguments = typename Types::Arguments,
          class Output = typename Types::Output>
__global__ __launch_bounds__(THREADS, BLOCKS) void execute_epoch(Store store, Epoch epoch, const Arguments* arguments,
                                                                 Output* outputs, u8* commits) {
  static_assert(HAS_LAYOUT<Arguments, ARGUMENT_BYTES, ARGUMENT_ALIGNMENT>,
                "the arguments are not laid out as the Rust type is");
  static_assert(HAS_LAYOUT<Output, OUTPUT_BYTES, 256>, "the output's size is not that of the Rust type");
  const volatile u32& fault = epoch.control->fault;
  for (;;) {
    u32 number = 0;
    if (Transaction::lane() == 0) number = atomicAdd(&epoch.control->claimed, 1) | -u32(fault != 0);
    number = Transaction::broadcast(number, 0);
    if (number >= epoch.transactions) return;

    Transaction transaction(store, epoch, number);
    Output output{};
    const bool has_committed = Transaction::broadcast(user_procedure(transaction, arguments[number], output), 0);
    transaction.finish(has_committed);
    if (Transaction::lane() > 0) continue;
    commits[number] = has_committed;
    if constexpr (OUTPUT_BYTES > 0) outputs[number] = output;
  }
}
