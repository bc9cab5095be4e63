// Loads kernels, and checks their launches against sm_75's limits.
#include <dlfcn.h>
#include <elf.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <span>

#include "driver.h"

using namespace emulator;

struct CUmod_st {
  CUfunc_st kernel;
};

// Each load gets a file of its own, since two loads of one file would be one library.
CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return call([&] {
    const auto* bytes = static_cast<const char*>(image);
    const auto& header = *static_cast<const Elf64_Ehdr*>(image);
    require(header.e_machine != EM_CUDA, "a real cubin cannot be emulated", CUDA_ERROR_INVALID_IMAGE);
    static unsigned loads = 0;
    const auto name = "emulated-kernel-" + std::to_string(getpid()) + "-" + std::to_string(loads++) + ".so";
    const auto path = std::filesystem::temp_directory_path() / name;
    std::ofstream(path, std::ios::binary).write(bytes, header.e_shoff + header.e_shnum * header.e_shentsize);
    void* library = dlopen(path.c_str(), RTLD_NOW);
    std::filesystem::remove(path);
    if (!library) throw violation(CUDA_ERROR_INVALID_IMAGE, dlerror());

    size_t shared_bytes = 0;
    for (const auto& segment : std::span(reinterpret_cast<const Elf64_Phdr*>(bytes + header.e_phoff), header.e_phnum))
      if (segment.p_type == PT_TLS) shared_bytes = segment.p_memsz;
    require(shared_bytes <= USUAL_SHARED_BYTES, "a kernel has too much static shared memory", CUDA_ERROR_INVALID_IMAGE);
    *module = new CUmod_st{{&current_context(), library, nullptr, shared_bytes, USUAL_SHARED_BYTES - shared_bytes}};
  });
}

// The handle stays, so that a launch that is still queued can tell.
CUresult cuModuleUnload(CUmodule module) {
  return call([&] { dlclose(std::exchange(module->kernel.library, nullptr)); });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* symbol) {
  return call([&] {
    module->kernel.entry = static_cast<const Entry*>(dlsym(module->kernel.library, symbol));
    require(module->kernel.entry, "the module has no such kernel", CUDA_ERROR_NOT_FOUND);
    *function = &module->kernel;
  });
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute name, CUfunction kernel) {
  return call([&] {
    require(name == CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, "that attribute is not emulated", CUDA_ERROR_NOT_SUPPORTED);
    *value = kernel->static_shared_bytes;
  });
}

CUresult cuFuncSetAttribute(CUfunction kernel, CUfunction_attribute name, int value) {
  return call([&] {
    require(name == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, "that attribute is not emulated",
            CUDA_ERROR_NOT_SUPPORTED);
    require(kernel->static_shared_bytes + value <= SHARED_BYTES, "a block cannot have that much shared memory");
    kernel->most_dynamic_shared_bytes = value;
  });
}

// The runtime counts the parameters by asking for one too many, so that is no violation.
CUresult cuFuncGetParamInfo(CUfunction kernel, size_t index, size_t*, size_t* bytes) {
  if (index >= kernel->entry->parameters) return CUDA_ERROR_INVALID_VALUE;
  return *bytes = kernel->entry->parameter_bytes[index], CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction kernel, unsigned blocks, unsigned grid_y, unsigned grid_z, unsigned threads,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void** arguments,
                        void**) {
  return call([&] {
    require(kernel->context == &current_context(), "the kernel was loaded for another device or context",
            CUDA_ERROR_INVALID_HANDLE);
    require(grid_y * grid_z * block_y * block_z == 1, "only one dimension is emulated", CUDA_ERROR_NOT_SUPPORTED);
    require(blocks > 0 && blocks <= INT32_MAX && threads > 0 && threads <= BLOCK_THREADS,
            "a launch has too many blocks or threads, or none");
    require(shared_bytes <= kernel->most_dynamic_shared_bytes, "a launch asks for too much shared memory");

    Arguments copies;
    size_t total = 0;
    for (const unsigned bytes : std::span(kernel->entry->parameter_bytes, kernel->entry->parameters)) {
      std::memcpy(copies.emplace_back(bytes / sizeof(std::max_align_t) + 1).data(), *arguments++, bytes);
      total += bytes;
    }
    require(total <= PARAMETER_BYTES, "a kernel's arguments are too large");
    enqueue(stream, [=, copies = std::move(copies)] {
      require(kernel->library, "a kernel was unloaded before it ran", CUDA_ERROR_LAUNCH_FAILED);
      run_grid(kernel->context->device, *kernel, blocks, threads, shared_bytes, copies);
    });
  });
}
