// Devices, contexts and errors.
#include <algorithm>
#include <cstring>
#include <fstream>
#include <iostream>

#include "driver.h"

using namespace emulator;

static std::mutex lock;
static CUctx_st primary_contexts[MOST_DEVICES] = {{0}, {1}};
static thread_local std::vector<CUcontext> context_stack;
static thread_local std::string last_reason;

static uint64_t setting(const char* variable, uint64_t usual) {
  const char* text = std::getenv(variable);
  return text ? std::stoull(text) : usual;
}

// An empty CUDA_VISIBLE_DEVICES hides them all, as it does real ones.
static int device_count() {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  return !visible ? MOST_DEVICES : !*visible || *visible == '-' ? 0 : std::strchr(visible, ',') ? MOST_DEVICES : 1;
}

static CUdevice checked(CUdevice device) {
  require(device >= 0 && device < device_count(), "there is no such device", CUDA_ERROR_INVALID_DEVICE);
  return device;
}

Refusal emulator::violation(CUresult status, const std::string& reason) {
  const std::string line = "emulated GPU: " + reason + "\n";
  if (const char* log = std::getenv("CROSSLANE_EMULATOR_LOG")) std::ofstream(log, std::ios::app) << line;
  else std::cerr << line;
  return {status, reason};
}

CUresult emulator::call(const std::function<void()>& body) {
  const std::lock_guard held(lock);
  try {
    body();
    return CUDA_SUCCESS;
  } catch (const Refusal& refusal) {
    last_reason = "emulated GPU: " + refusal.reason;
    return refusal.status;
  }
}

std::mt19937_64& emulator::chance() {
  static std::mt19937_64 generator(setting("CROSSLANE_EMULATOR_SEED", 0));
  return generator;
}

CUctx_st& emulator::current_context() {
  require(!context_stack.empty(), "the thread has no current context", CUDA_ERROR_INVALID_CONTEXT);
  if (context_stack.back()->fault.status != CUDA_SUCCESS) throw context_stack.back()->fault;
  return *context_stack.back();
}

// In place of a status's usual text, this tells why the thread's last call failed.
CUresult cuGetErrorString(CUresult, const char** text) { return *text = last_reason.c_str(), CUDA_SUCCESS; }

CUresult cuInit(unsigned) { return device_count() > 0 ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE; }
CUresult cuDriverGetVersion(int* version) { return *version = CUDA_VERSION, CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int* count) { return *count = device_count(), CUDA_SUCCESS; }
CUresult cuDeviceTotalMem(size_t* bytes, CUdevice) { return *bytes = DEVICE_BYTES, CUDA_SUCCESS; }
CUresult cuDeviceGetName(char* name, int room, CUdevice) {
  return snprintf(name, room, "emulated sm_75"), CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return call([&] { *device = checked(ordinal); });
}

CUresult cuDeviceGetPCIBusId(char* address, int room, CUdevice device) {
  return snprintf(address, room, "FFFF:%02X:00.0", device), CUDA_SUCCESS;
}

static int attribute(CUdevice_attribute name) {
  switch (name) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return 7;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
      return 5;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      return MULTIPROCESSORS;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
      return SHARED_BYTES;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE:
      return 4 << 20;
    case CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM:
      return true;
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS:
      return !setting("CROSSLANE_EMULATOR_WSL", false);
    case CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS:
      return false;
    case CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES:
      return false;
    default:
      throw violation(CUDA_ERROR_NOT_SUPPORTED, "attribute " + std::to_string(name) + " is not emulated");
  }
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute name, CUdevice device) {
  return call([&] { checked(device), *value = attribute(name); });
}

// Contexts are never freed, so that a stale handle is still safe to look at.
CUresult cuDevicePrimaryCtxRelease(CUdevice) { return CUDA_SUCCESS; }

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return call([&] { *context = &primary_contexts[checked(device)]; });
}

extern "C" CUresult cuCtxCreate_v2(CUcontext* context, unsigned, CUdevice device) {
  return call([&] { context_stack.push_back(*context = new CUctx_st{checked(device)}); });
}

CUresult cuCtxDestroy(CUcontext context) {
  std::erase(context_stack, context);
  return call([&] { context->fault = {CUDA_ERROR_CONTEXT_IS_DESTROYED, "the context was destroyed"}; });
}

CUresult cuCtxPushCurrent(CUcontext context) { return context_stack.push_back(context), CUDA_SUCCESS; }

CUresult cuCtxPopCurrent(CUcontext* context) {
  return call([&] {
    require(!context_stack.empty(), "there is no context to pop", CUDA_ERROR_INVALID_CONTEXT);
    *context = context_stack.back();
    context_stack.pop_back();
  });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return *context = context_stack.empty() ? nullptr : context_stack.back(), CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice* device) {
  return call([&] { *device = current_context().device; });
}

extern "C" CUresult cuProfilerStart() { return CUDA_SUCCESS; }
extern "C" CUresult cuProfilerStop() { return CUDA_SUCCESS; }
