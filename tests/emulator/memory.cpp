// Memory and copies.
//
// Device and unified memory lie in one arena, whose addresses are never used twice and have gaps between them. So a
// stray or a stale address is in no region, and every access is checked against the regions.
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "driver.h"

using namespace emulator;

struct CUmemPoolHandle_st {
  int device;
  uint64_t used = 0, reserved = 0;
};

namespace {

constexpr size_t ARENA_BYTES = size_t(16) << 40, PAGE = 4096;

// A region, with what it takes of a device's memory.
struct Holding {
  Region region;
  int charged_device = HOST;
  CUmemoryPool pool = nullptr;
};

// What `cuMemCreate` makes.
struct Backing {
  size_t bytes;
  int device;
};

const auto arena = uintptr_t(mmap(nullptr, ARENA_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
size_t arena_used = 0, device_used[MOST_DEVICES];
std::map<uintptr_t, Holding> holdings;
// Hybrid memory is several mappings in one of these, and is copied and addressed as a whole.
std::map<uintptr_t, size_t> reservations;

bool is_in_arena(uintptr_t address) { return address - arena < ARENA_BYTES; }

uintptr_t take_addresses(size_t bytes) {
  const uintptr_t start = (arena + arena_used + 2 * GRANULE) / GRANULE * GRANULE;
  arena_used = start + bytes - arena;
  require(arena_used < ARENA_BYTES, "the arena is used up", CUDA_ERROR_OUT_OF_MEMORY);
  return start;
}

void charge(int device, size_t bytes) {
  if (device == HOST) return;
  if (bytes > DEVICE_BYTES - device_used[device]) throw Refusal{CUDA_ERROR_OUT_OF_MEMORY, "out of memory"};
  device_used[device] += bytes;
}

uintptr_t hold(Holding holding) {
  const auto [start, bytes, _] = holding.region;
  mprotect(reinterpret_cast<void*>(start), bytes, PROT_READ | PROT_WRITE);
  madvise(reinterpret_cast<void*>(start), bytes, MADV_HUGEPAGE);
  std::memset(reinterpret_cast<void*>(start), POISON, bytes);
  return holdings[start] = holding, start;
}

void release(uintptr_t start) {
  const auto found = holdings.find(start);
  require(found != holdings.end(), "what is freed was never allocated, or was freed before");
  const auto [region, charged_device, pool] = found->second;
  if (pool) pool->used -= region.bytes;
  if (charged_device != HOST) device_used[charged_device] -= region.bytes;
  if (is_in_arena(start))
    mmap(reinterpret_cast<void*>(start), region.bytes, PROT_NONE,
         MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0);
  holdings.erase(found);
}

// The last region that starts at or below an address.
const Region* region_from(uintptr_t address) {
  const auto after = holdings.upper_bound(address);
  return after == holdings.begin() ? nullptr : &std::prev(after)->second.region;
}

// One end of a copy, which may span the mappings of a reservation. It is checked when it is queued, and when it runs.
struct End {
  int device;
  uintptr_t address;
  bool is_pinned = false;

  End(int device, uintptr_t address, size_t bytes) : device(device), address(address) {
    const Region* region = region_from(address);
    is_pinned = region && address - region->start < region->bytes;
    checked(bytes);
  }

  // Pageable memory is the host's own business.
  char* checked(size_t bytes) const {
    for (uintptr_t next = address; next < address + bytes && (is_pinned || is_in_arena(address));) {
      const Region region = reachable(device, next, 1, "a copy reaches");
      next = region.start + region.bytes;
    }
    return reinterpret_cast<char*>(address);
  }
};

void queue_copy(int to_device, uintptr_t to, int from_device, uintptr_t from, size_t bytes, CUstream stream) {
  require(to + bytes <= from || from + bytes <= to, "the ends of a copy overlap");
  enqueue(stream, [target = End(to_device, to, bytes), source = End(from_device, from, bytes), bytes] {
    std::memcpy(target.checked(bytes), source.checked(bytes), bytes);
  });
}

int device_of(CUmemLocation location) { return location.type == CU_MEM_LOCATION_TYPE_DEVICE ? location.id : HOST; }

}  // namespace

Region emulator::reachable(int device, uintptr_t address, size_t bytes, const char* access) {
  const auto refuse = [&](const std::string& what) {
    throw violation(CUDA_ERROR_ILLEGAL_ADDRESS, "on device " + std::to_string(device) + ", " + access + " " + what);
  };
  const Region* region = region_from(address);
  const size_t end = region ? address + bytes - region->start : SIZE_MAX;
  if (region && end <= region->bytes) {
    if (region->device != HOST && region->device != device) refuse("the memory of another device");
  } else if (region && end - region->bytes < (is_in_arena(address) ? GRANULE : PAGE)) {
    refuse(std::to_string(end - region->bytes) + " bytes past the end of a buffer");
  } else {
    refuse(is_in_arena(address) ? "memory that is freed, or was never allocated" : "host memory that is not pinned");
  }
  return *region;
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  return call([&] { *free = (*total = DEVICE_BYTES) - device_used[current_context().device]; });
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  return call([&] {
    const int device = current_context().device;
    charge(device, bytes);
    *address = hold({{take_addresses(bytes), bytes, device}, device});
  });
}

CUresult cuMemAllocManaged(CUdeviceptr* address, size_t bytes, unsigned) {
  return call([&] { current_context(), *address = hold({{take_addresses(bytes), bytes, HOST}}); });
}

// Neither this nor unpinning waits for the streams, though a real driver often does.
CUresult cuMemFree(CUdeviceptr address) {
  return call([&] { current_context(), release(address); });
}

CUresult cuMemPrefetchAsync(CUdeviceptr address, size_t bytes, CUmemLocation, unsigned, CUstream stream) {
  return call([&] {
    require(is_in_arena(address), "only unified memory can be prefetched");
    enqueue(stream, [=] { reachable(HOST, address, bytes, "a prefetch reaches"); });
  });
}

CUresult cuMemAdvise(CUdeviceptr address, size_t bytes, CUmem_advise, CUmemLocation) {
  return call([&] { current_context(), reachable(HOST, address, bytes, "advice reaches"); });
}

CUresult cuMemHostRegister(void* start, size_t bytes, unsigned flags) {
  return call([&] {
    const int device = flags & CU_MEMHOSTREGISTER_PORTABLE ? HOST : current_context().device;
    const Region* last = region_from(uintptr_t(start) + bytes - 1);
    if (current_context(); last && last->start + last->bytes > uintptr_t(start))
      throw Refusal{CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, "some of it is pinned already"};
    holdings[uintptr_t(start)] = {{uintptr_t(start), bytes, device}};
  });
}

CUresult cuMemHostUnregister(void* start) {
  return call([&] { release(uintptr_t(start)); });
}

CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps* properties) {
  return call([&] { *pool = new CUmemPoolHandle_st{device_of(properties->location)}; });
}

CUresult cuMemPoolSetAttribute(CUmemoryPool, CUmemPool_attribute, void*) { return CUDA_SUCCESS; }

CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute name, void* value) {
  return call(
      [&] { *static_cast<uint64_t*>(value) = name == CU_MEMPOOL_ATTR_USED_MEM_CURRENT ? pool->used : pool->reserved; });
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t kept) {
  return call([&] {
    const uint64_t spare = pool->reserved - std::clamp<uint64_t>(kept, pool->used, pool->reserved);
    pool->reserved -= spare;
    device_used[pool->device] -= spare;
  });
}

// The handle stays, since frees that are still queued refer to it.
CUresult cuMemPoolDestroy(CUmemoryPool pool) { return cuMemPoolTrimTo(pool, 0); }

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* address, size_t bytes, CUmemoryPool pool, CUstream stream) {
  return call([&] {
    require(is_idle(stream), "only an idle stream may allocate here", CUDA_ERROR_NOT_SUPPORTED);
    require(pool->device == current_context().device, "the pool belongs to another device");
    const size_t growth = bytes - std::min<size_t>(bytes, pool->reserved - pool->used);
    charge(pool->device, growth);
    pool->reserved += growth;
    pool->used += bytes;
    *address = hold({{take_addresses(bytes), bytes, pool->device}, HOST, pool});
  });
}

// A free, unlike other work, takes effect as early as it may.
CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  return call([&] { is_idle(stream) ? release(address) : enqueue(stream, [=] { release(address); }); });
}

CUresult cuMemAddressReserve(CUdeviceptr* address, size_t bytes, size_t, CUdeviceptr, unsigned long long) {
  return call([&] { reservations[*address = take_addresses(bytes)] = bytes; });
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t) {
  return call([&] { require(reservations.erase(address), "the addresses were never reserved"); });
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t bytes, const CUmemAllocationProp* properties,
                     unsigned long long) {
  return call([&] {
    require(bytes % GRANULE == 0, "a mapping's size is no multiple of the granularity");
    charge(device_of(properties->location), bytes);
    *handle = uintptr_t(new Backing{bytes, device_of(properties->location)});
  });
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  return delete reinterpret_cast<Backing*>(handle), CUDA_SUCCESS;
}

// No device may touch a mapping until it is given access.
CUresult cuMemMap(CUdeviceptr start, size_t bytes, size_t, CUmemGenericAllocationHandle handle, unsigned long long) {
  return call([&] {
    const auto [backed, device] = *reinterpret_cast<Backing*>(handle);
    const auto after = reservations.upper_bound(start);
    require(after != reservations.begin() && start + bytes <= std::prev(after)->first + std::prev(after)->second,
            "a mapping lies outside its reservation");
    require(bytes == backed, "a mapping has another size than its memory");
    hold({{start, bytes, MOST_DEVICES}, device});
  });
}

CUresult cuMemSetAccess(CUdeviceptr start, size_t, const CUmemAccessDesc* access, size_t) {
  return call([&] { holdings.at(start).region.device = device_of(access->location); });
}

CUresult cuMemUnmap(CUdeviceptr start, size_t) {
  return call([&] { release(start); });
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return call([&] { queue_copy(current_context().device, to, current_context().device, from, bytes, stream); });
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return cuMemcpyAsync(CUdeviceptr(to), from, bytes, stream);
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context, size_t bytes,
                           CUstream stream) {
  return call([&] { queue_copy(to_context->device, to, from_context->device, from, bytes, stream); });
}

CUresult cuMemsetD32Async(CUdeviceptr address, unsigned value, size_t count, CUstream stream) {
  return call([&] {
    require(address % 4 == 0, "a fill is not aligned");
    reachable(current_context().device, address, 4, "a fill reaches");
    enqueue(stream, [=, target = End(current_context().device, address, 4 * count)] {
      std::fill_n(reinterpret_cast<unsigned*>(target.checked(4 * count)), count, value);
    });
  });
}
