// Streams and events.
//
// Work runs only when the host waits for some or asks after it, which is as late as CUDA allows. Then mostly that work
// runs which the wait needs, and now and then some of any other stream. So only events order two streams.
#include <chrono>
#include <list>
#include <map>

#include "driver.h"

using namespace emulator;
using Clock = std::chrono::steady_clock;

namespace {

struct Queue;

// A point in a stream's work.
struct Mark {
  std::shared_ptr<Queue> queue;  // Null once the stream has passed it.
  Clock::time_point time;
};

struct Operation {
  std::function<void()> work;
  std::shared_ptr<Mark> awaited;

  bool is_ready() const { return !awaited || !awaited->queue; }
};

// It outlives its stream's handle until its work is done.
struct Queue {
  CUctx_st* context;
  std::deque<Operation> operations;
};

std::vector<std::shared_ptr<Queue>> busy_queues;

}  // namespace

struct CUstream_st {
  std::shared_ptr<Queue> queue;
};

struct CUevent_st {
  CUctx_st* context;
  bool has_time;
  std::shared_ptr<Mark> mark = std::make_shared<Mark>();
};

static std::shared_ptr<Queue> queue_of(CUstream stream) {
  static thread_local std::map<CUctx_st*, std::shared_ptr<Queue>> thread_queues;
  CUctx_st* context = &current_context();
  if (stream == CU_STREAM_PER_THREAD)
    return thread_queues.try_emplace(context, std::make_shared<Queue>(context)).first->second;
  // Only DLPack names the legacy stream. It is an ordinary queue here, since no stream of the runtime's waits for it.
  static std::map<CUctx_st*, std::shared_ptr<Queue>> legacy_queues;
  if (stream == CU_STREAM_LEGACY)
    return legacy_queues.try_emplace(context, std::make_shared<Queue>(context)).first->second;
  require(stream, "the null stream is not emulated", CUDA_ERROR_NOT_SUPPORTED);
  require(stream->queue->context == context, "the stream belongs to another device or context",
          CUDA_ERROR_INVALID_HANDLE);
  return stream->queue;
}

static void push(const std::shared_ptr<Queue>& queue, Operation operation) {
  if (queue->operations.empty()) busy_queues.push_back(queue);
  queue->operations.push_back(std::move(operation));
}

static std::shared_ptr<Mark> mark_end(const std::shared_ptr<Queue>& queue) {
  auto mark = std::make_shared<Mark>(queue);
  push(queue, {[mark] { *mark = {nullptr, Clock::now()}; }, nullptr});
  return mark;
}

// Runs one operation, most likely one that the mark waits for.
static void step_towards(const Mark& mark) {
  constexpr unsigned STRAY_ONE_IN = 4;
  auto queue = chance()() % STRAY_ONE_IN == 0 ? busy_queues[chance()() % busy_queues.size()] : mark.queue;
  while (!queue->operations.front().is_ready()) queue = queue->operations.front().awaited->queue;
  const Operation operation = std::move(queue->operations.front());
  queue->operations.pop_front();
  if (queue->operations.empty()) std::erase(busy_queues, queue);
  if (operation.work) operation.work();
}

// The lock is given up after each step, so that other threads can queue their work meanwhile.
static CUresult wait(CUctx_st* context, const std::shared_ptr<Mark>& mark, size_t most_steps = SIZE_MAX) {
  for (size_t steps = 0;; ++steps) {
    const CUresult status = call([&] {
      if (mark->queue && steps < most_steps) step_towards(*mark);
      if (context->fault.status != CUDA_SUCCESS) throw context->fault;
      if (mark->queue) throw Refusal{CUDA_ERROR_NOT_READY};
    });
    if (status != CUDA_ERROR_NOT_READY || steps + 1 >= most_steps) return status;
  }
}

// A fault ends all work in its context.
void emulator::enqueue(CUstream stream, std::function<void()> work) {
  const auto unless_faulted = [context = &current_context(), work = std::move(work)] {
    try {
      if (context->fault.status == CUDA_SUCCESS) work();
    } catch (const Refusal& fault) {
      context->fault = fault;
    }
  };
  push(queue_of(stream), {unless_faulted, nullptr});
}

bool emulator::is_idle(CUstream stream) { return queue_of(stream)->operations.empty(); }

CUresult cuStreamCreate(CUstream* stream, unsigned) {
  return call([&] { *stream = new CUstream_st{std::make_shared<Queue>(&current_context())}; });
}

CUresult cuStreamDestroy(CUstream stream) {
  return call([&] { delete stream; });
}

CUresult cuStreamSynchronize(CUstream stream) {
  CUevent_st end;
  const CUresult status = call([&] {
    end.context = &current_context();
    if (!is_idle(stream)) end.mark = mark_end(queue_of(stream));
  });
  return status != CUDA_SUCCESS ? status : wait(end.context, end.mark);
}

CUresult cuCtxSynchronize() {
  CUctx_st* context = nullptr;
  std::vector<std::shared_ptr<Mark>> ends;
  CUresult status = call([&] {
    context = &current_context();
    for (const auto& queue : busy_queues)
      if (queue->context == context) ends.push_back(mark_end(queue));
  });
  for (const auto& end : ends) status = status != CUDA_SUCCESS ? status : wait(context, end);
  return status;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  return call([&] { push(queue_of(stream), {nullptr, event->mark}); });
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  return call([&] { *event = new CUevent_st{&current_context(), !(flags & CU_EVENT_DISABLE_TIMING)}; });
}

CUresult cuEventDestroy(CUevent event) {
  return call([&] { delete event; });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return call([&] {
    require(event->context == queue_of(stream)->context, "the event belongs to another device or context",
            CUDA_ERROR_INVALID_HANDLE);
    event->mark = mark_end(queue_of(stream));
  });
}

CUresult cuEventSynchronize(CUevent event) { return wait(event->context, event->mark); }

// Each query takes a step, so that a host that polls sees the work go on.
CUresult cuEventQuery(CUevent event) { return wait(event->context, event->mark, 1); }

// The runtime calls the first version, which the header hides behind the second.
#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return call([&] {
    require(start->has_time && end->has_time && start->context == end->context,
            "times are taken between two timed events of one context", CUDA_ERROR_INVALID_HANDLE);
    if (start->mark->queue || end->mark->queue) throw Refusal{CUDA_ERROR_NOT_READY, "an event is yet to come"};
    *milliseconds = std::chrono::duration<float, std::milli>(end->mark->time - start->mark->time).count();
  });
}
