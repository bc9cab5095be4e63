// Stands in for NVRTC. A "cubin" is a shared library for the host, which translate.py makes.
#include <fcntl.h>
#include <nvrtc.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

namespace fs = std::filesystem;

struct _nvrtcProgram {
  std::vector<std::pair<std::string, std::string>> files;
  std::string kernel, log, image;
};

static std::string read(const fs::path& path) {
  return (std::ostringstream() << std::ifstream(path, std::ios::binary).rdbuf()).str();
}

// Whether it succeeded. The arguments go as they are, with no shell.
static bool run(std::vector<std::string> command, const fs::path& output) {
  std::vector<char*> arguments;
  for (std::string& argument : command) arguments.push_back(argument.data());
  arguments.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, output.c_str(), O_WRONLY | O_CREAT, 0600);
  pid_t child;
  int status = posix_spawn(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  return status == 0 && waitpid(child, &status, 0) == child && status == 0;
}

// The runtime caches kernels by this version. The minor one is a digest of the emulator, so that a change to it
// compiles them again, and so that none is ever taken for a real cubin.
nvrtcResult nvrtcVersion(int* major, int* minor) { return *major = 13, *minor = EMULATOR_DIGEST, NVRTC_SUCCESS; }
nvrtcResult nvrtcGetNumSupportedArchs(int* count) { return *count = 1, NVRTC_SUCCESS; }
nvrtcResult nvrtcGetSupportedArchs(int* architectures) { return *architectures = 75, NVRTC_SUCCESS; }

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* text, const char* name, int headers,
                               const char* const* texts, const char* const* names) {
  *program = new _nvrtcProgram{{{name, text}}};
  for (int i = 0; i < headers; ++i) (*program)->files.emplace_back(names[i], texts[i]);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) { return delete *program, NVRTC_SUCCESS; }

nvrtcResult nvrtcAddNameExpression(nvrtcProgram program, const char* kernel) {
  return program->kernel = kernel, NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int, const char* const*) {
  std::string name = fs::temp_directory_path() / "emulated-nvrtc-XXXXXX";
  if (!mkdtemp(name.data())) return NVRTC_ERROR_INTERNAL_ERROR;
  const fs::path folder = name, sources = folder / "sources";
  for (const auto& [file, text] : program->files) {
    fs::create_directories((sources / file).parent_path());
    std::ofstream(sources / file) << text;
  }
  const bool has_compiled =
      run({PYTHON, "-IS", TRANSLATE, DRIVER, sources, program->files[0].first, program->kernel}, folder / "log");
  program->log = read(folder / "log");
  program->image = read(sources / "kernel.so");
  fs::remove_all(folder);
  return has_compiled ? NVRTC_SUCCESS : NVRTC_ERROR_COMPILATION;
}

nvrtcResult nvrtcGetLoweredName(nvrtcProgram, const char*, const char** symbol) {
  return *symbol = "emulated_kernel", NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t* bytes) {
  return *bytes = program->log.size() + 1, NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* log) {
  return std::strcpy(log, program->log.c_str()), NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* bytes) {
  return *bytes = program->image.size(), NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* image) {
  return program->image.copy(image, program->image.size()), NVRTC_SUCCESS;
}
