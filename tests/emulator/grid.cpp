// Runs a kernel, with a fiber for each of its threads.
//
// A few blocks are resident at once, and take turns at their barriers and while they wait. Within a block, one warp
// runs as far ahead as it can before the next starts, and after each barrier the warps and their lanes have a new
// order.
#include <dlfcn.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <boost/context/detail/fcontext.hpp>
#include <chrono>
#include <cstring>
#include <optional>

#include "driver.h"

using namespace emulator;
namespace context = boost::context::detail;

namespace {

constexpr unsigned RESIDENT_BLOCKS = 3;
constexpr size_t STACK_BYTES = 256 << 10, PAGE = 4096;
// The stacks are staggered, since their tops would otherwise all share a few sets of the host's cache.
constexpr size_t STAGGER_BYTES = 320;
constexpr size_t BLOCK_BYTES = BLOCK_THREADS * STACK_BYTES + 3 * SHARED_BYTES;

struct Warp {
  unsigned live, arrived;
  std::array<unsigned, LANES> masks;
  std::array<int, LANES> sources;
  std::array<uint64_t, LANES> values, results;
};

struct Block {
  // The stacks, and then the dynamic shared memory with a gap on each side.
  char* memory;
  unsigned index, live, arrived, votes, last_votes, yields;
  std::array<context::fcontext_t, BLOCK_THREADS> fibers;
  std::array<Warp, BLOCK_THREADS / LANES> warps;
  std::deque<unsigned> runnable;
  std::vector<char> static_shared;

  char* dynamic_shared() const { return memory + BLOCK_THREADS * STACK_BYTES + SHARED_BYTES; }
};

// The driver's lock lets one kernel run at a time.
struct Running {
  const CUfunc_st* kernel;
  int device;
  unsigned blocks, threads;
  size_t shared_bytes;
  std::vector<void*> arguments;
  Block* block;
  unsigned thread, volatile_reads;
  context::fcontext_t dispatcher;
  std::optional<Refusal> fault;
  // The memory outside a block's own that has been found in order.
  std::vector<Region> checked;
} running;

Block* resident_blocks() {
  static Block* const blocks = [] {
    auto* blocks = new Block[RESIDENT_BLOCKS];
    for (Block* block = blocks; block < blocks + RESIDENT_BLOCKS; ++block) {
      const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
      block->memory = static_cast<char*>(mmap(nullptr, BLOCK_BYTES, PROT_READ | PROT_WRITE, flags, -1, 0));
      for (unsigned i = 0; i < BLOCK_THREADS; ++i) mprotect(block->memory + i * STACK_BYTES, PAGE, PROT_NONE);
    }
    return blocks;
  }();
  return blocks;
}

// Whoever is resumed notes where the one that left can be resumed in turn.
void jump(context::fcontext_t* own, context::fcontext_t to) {
  const context::transfer_t from = context::jump_fcontext(to, own);
  *static_cast<context::fcontext_t*>(from.data) = from.fctx;
}

void leave_block() { jump(&running.block->fibers[running.thread], running.dispatcher); }

// Goes on with the block's next runnable thread, which may be this one.
void run_next(context::fcontext_t* own) {
  Block& block = *running.block;
  if (block.runnable.empty()) return jump(own, running.dispatcher);
  running.thread = block.runnable.front();
  block.runnable.pop_front();
  if (own != &block.fibers[running.thread]) jump(own, block.fibers[running.thread]);
}

void suspend() { run_next(&running.block->fibers[running.thread]); }

[[noreturn]] void fail(Refusal fault) {
  running.fault = std::move(fault);
  leave_block();
  __builtin_unreachable();
}

std::string this_thread() {
  return "thread " + std::to_string(running.thread) + " of block " + std::to_string(running.block->index) + " of " +
         running.kernel->entry->name;
}

[[noreturn]] void fail(CUresult status, const char* what) { fail(violation(status, this_thread() + " " + what)); }

// Makes all live threads runnable: the warps in a random order, and the lanes of each in another.
void release_all(Block& block) {
  std::vector<unsigned> warps((running.threads + LANES - 1) / LANES);
  std::iota(warps.begin(), warps.end(), 0);
  std::ranges::shuffle(warps, chance());
  for (const unsigned warp : warps) {
    const uint64_t random = chance()();
    for (unsigned step = 0; step < LANES; ++step) {
      const unsigned lane = (step * (random | 1) + (random >> 32)) % LANES;
      if (block.warps[warp].live >> lane & 1) block.runnable.push_back(warp * LANES + lane);
    }
  }
  block.last_votes = std::exchange(block.votes, 0);
  block.arrived = 0;
}

// Completes an exchange, if all its lanes that still live have come.
void try_exchange(Warp& warp, unsigned first_thread, unsigned mask) {
  const unsigned lanes = mask & warp.live;
  if ((warp.arrived & lanes) != lanes) return;
  unsigned ballot = 0;
  for (unsigned lane = 0; lane < LANES; ++lane) ballot |= unsigned(warp.values[lane] != 0) << lane;
  const unsigned flip = chance()() % LANES;
  for (unsigned step = 0; step < LANES; ++step) {
    const unsigned lane = step ^ flip;
    if (!(lanes >> lane & 1)) continue;
    const int source = warp.sources[lane];
    if (warp.masks[lane] != mask) fail(CUDA_ERROR_ILLEGAL_INSTRUCTION, "meets lanes that name another mask");
    warp.results[lane] = source == BALLOT      ? ballot & lanes
                         : lanes >> source & 1 ? warp.values[source]
                                               : POISON * (~0ull / 255);
    running.block->runnable.push_front(first_thread + lane);
  }
  warp.arrived &= ~lanes;
}

void start_thread(context::transfer_t from) {
  *static_cast<context::fcontext_t*>(from.data) = from.fctx;
  running.kernel->entry->run(running.arguments.data());
  emulated_exit();
}

void start_block(Block& block, unsigned index) {
  block.index = index;
  block.live = running.threads;
  block.votes = block.yields = 0;
  block.runnable.clear();
  for (unsigned first = 0; first < running.threads; first += LANES) {
    block.warps[first / LANES].live = ~0u >> (LANES - std::min(LANES, running.threads - first));
    block.warps[first / LANES].arrived = 0;
  }
  for (unsigned thread = 0; thread < running.threads; ++thread) {
    char* top = block.memory + (thread + 1) * STACK_BYTES - thread * STAGGER_BYTES % (16 * PAGE);
    block.fibers[thread] = context::make_fcontext(top, STACK_BYTES / 2, start_thread);
  }
  block.static_shared.assign(running.kernel->static_shared_bytes, POISON);
  std::memset(block.dynamic_shared(), POISON, running.shared_bytes);
  release_all(block);
}

// Runs a block until it gives way or ends.
void take_turn(Block& block, char* static_shared) {
  running.block = &block;
  std::ranges::copy(block.static_shared, static_shared);
  run_next(&running.dispatcher);
  std::copy_n(static_shared, block.static_shared.size(), block.static_shared.begin());
  if (running.fault) throw *running.fault;
  if (block.live > 0 && block.runnable.empty())
    throw violation(CUDA_ERROR_LAUNCH_FAILED, this_thread() + " waits for threads that wait elsewhere");
}

bool lies_in(uintptr_t address, size_t bytes, const void* start, size_t room) {
  return address - uintptr_t(start) < room && address - uintptr_t(start) + bytes <= room;
}

[[gnu::noinline]] void check_new_region(uintptr_t address, size_t bytes) {
  Dl_info found, own;
  // A kernel's constants lie in its library.
  if (dladdr(reinterpret_cast<void*>(address), &found) && dladdr(running.kernel->entry, &own) &&
      found.dli_fbase == own.dli_fbase)
    return running.checked.push_back({address, bytes});
  if (lies_in(address, 1, running.block->memory, BLOCK_BYTES))
    fail(CUDA_ERROR_ILLEGAL_ADDRESS, "reaches outside its block's shared memory");
  std::optional<Refusal> fault;
  try {
    running.checked.push_back(reachable(running.device, address, bytes, (this_thread() + " reaches").c_str()));
  } catch (const Refusal& refusal) {
    fault = refusal;
  }
  // A fiber must not be left from within a handler.
  if (fault) fail(*fault);
}

inline void check(const void* pointer, size_t bytes, size_t alignment) {
  const auto address = uintptr_t(pointer);
  const Block& block = *running.block;
  if (address % alignment != 0) fail(CUDA_ERROR_MISALIGNED_ADDRESS, "uses a misaligned address");
  if (lies_in(address, bytes, block.memory + running.thread * STACK_BYTES, STACK_BYTES) ||
      lies_in(address, bytes, block.dynamic_shared(), running.shared_bytes))
    return;
  for (const Region& region : running.checked)
    if (lies_in(address, bytes, reinterpret_cast<void*>(region.start), region.bytes)) return;
  check_new_region(address, bytes);
}

// A thread that polls a flag must let the one that sets it run.
void after_volatile_read() {
  constexpr unsigned YIELD_ONE_IN = 16;
  if (++running.volatile_reads % YIELD_ONE_IN == 0) emulated_yield();
}

}  // namespace

void emulator::run_grid(int device, const CUfunc_st& kernel, unsigned blocks, unsigned threads, size_t shared_bytes,
                        const Arguments& arguments) {
  running = {&kernel, device, blocks, threads, shared_bytes};
  // The loader makes a thread's storage for a library when that thread first uses it.
  char* static_shared = nullptr;
  kernel.entry->touch_static_shared();
  dlinfo(kernel.library, RTLD_DI_TLS_DATA, &static_shared);
  running.checked.push_back({uintptr_t(static_shared), kernel.static_shared_bytes});
  for (const auto& argument : arguments) running.arguments.push_back(const_cast<std::max_align_t*>(argument.data()));

  std::vector<Block*> active;
  for (unsigned started = 0; started < blocks || !active.empty();) {
    for (Block* block = resident_blocks(); block < resident_blocks() + RESIDENT_BLOCKS && started < blocks; ++block)
      if (std::ranges::find(active, block) == active.end()) start_block(*active.emplace_back(block), started++);
    Block* block = active[chance()() % active.size()];
    take_turn(*block, static_shared);
    if (block->live == 0) std::erase(active, block);
  }
}

unsigned emulated_thread() { return running.thread; }
unsigned emulated_block() { return running.block->index; }
unsigned emulated_block_threads() { return running.threads; }
unsigned emulated_grid_blocks() { return running.blocks; }
unsigned emulated_multiprocessors() { return MULTIPROCESSORS; }
void* emulated_dynamic_shared() { return running.block->dynamic_shared(); }

unsigned long long emulated_exchange(unsigned mask, unsigned long long value, int source) {
  const unsigned lane = running.thread % LANES;
  Warp& warp = running.block->warps[running.thread / LANES];
  if (!(mask >> lane & 1)) fail(CUDA_ERROR_ILLEGAL_INSTRUCTION, "is not in its own mask of lanes");
  warp.masks[lane] = mask, warp.values[lane] = value, warp.sources[lane] = source;
  warp.arrived |= 1u << lane;
  try_exchange(warp, running.thread - lane, mask);
  suspend();
  return warp.results[lane];
}

unsigned emulated_barrier(bool vote) {
  Block& block = *running.block;
  block.votes += vote;
  if (++block.arrived < block.live) suspend();
  else release_all(block), leave_block();
  return block.last_votes;
}

// Once about every thread that can run has given way, so does the block.
void emulated_yield() {
  Block& block = *running.block;
  block.runnable.push_back(running.thread);
  if (++block.yields < block.runnable.size()) suspend();
  else block.yields = 0, leave_block();
}

// As on a GPU, barriers and exchanges no longer wait for a thread that has ended.
void emulated_exit() {
  Block& block = *running.block;
  Warp& warp = block.warps[running.thread / LANES];
  warp.live &= ~(1u << running.thread % LANES);
  for (unsigned waiting = warp.arrived; waiting != 0; waiting &= (waiting - 1) & warp.arrived)
    try_exchange(warp, running.thread / LANES * LANES, warp.masks[std::countr_zero(waiting)]);
  if (--block.live == block.arrived && block.live > 0) release_all(block);
  suspend();
  __builtin_unreachable();
}

void emulated_trap() { fail({CUDA_ERROR_LAUNCH_FAILED, this_thread() + " trapped"}); }

void emulated_launch_bound(unsigned threads) {
  if (running.threads > threads) fail(CUDA_ERROR_LAUNCH_FAILED, "is in a block larger than its launch bounds");
}

unsigned long long emulated_nanoseconds() {
  emulated_yield();
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// The hooks that `-fsanitize=thread` calls. An access of 16 bytes may be a pair of words.
#define HOOKS(BYTES)                                                                                      \
  void __tsan_read##BYTES(void* address) { check(address, BYTES, std::min(BYTES, 8)); }                   \
  void __tsan_write##BYTES(void* address) { __tsan_read##BYTES(address); }                                \
  void __tsan_volatile_read##BYTES(void* address) { __tsan_read##BYTES(address), after_volatile_read(); } \
  void __tsan_volatile_write##BYTES(void* address) { __tsan_read##BYTES(address); }

extern "C" {
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16) void __tsan_read_range(void* address, size_t bytes) {
  check(address, bytes, 1);
}
void __tsan_write_range(void* address, size_t bytes) { check(address, bytes, 1); }
void __tsan_init() {}
}
