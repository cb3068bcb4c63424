// A frame of a stack, and how the user's frames are told from those of libraries.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace ranktest::internal {

// Code addresses, innermost first, one per line as "<hexadecimal offset> <module's path>". Or else
// the frames of a script: script_frames.h.
using RawStack = std::string;

struct Frame {
  enum class Code : std::uint8_t { kNative, kScript, kScriptOfLibrary };

  std::string module;  // The path of the program or shared library.
  std::string offset;
  std::string function;  // Empty where it is not known, as are file and line.
  std::string file;
  int line = 0;
  Code code = Code::kNative;
};

// Innermost first, with a frame for each inlined function.
using SymbolTable = std::map<RawStack, std::vector<Frame>>;

// Whether the shared library is one that tests stand on: libc, libtorch, GoogleTest and the like.
bool IsLibraryModule(std::string_view path);

// Whether it is in one of the harness's own files.
bool IsHarnessFrame(const Frame& frame);

// Whether it has the looks of a function of CUDA's libraries, of NCCL or of MPI.
bool IsOfAnEmulatedLibrary(std::string_view function);

// Also true for a library's code that was compiled into the user's program.
bool IsLibraryFrame(const Frame& frame);

// Whether `frame` is the function that nvcc makes for the host under a kernel's name. Its line is
// the kernel's, and not that of the launch.
bool IsKernelOfStub(const Frame& frame, const Frame& callee);

// A demangled name without its return type, template arguments and parameters.
std::string ShortFunctionName(std::string_view function);

}  // namespace ranktest::internal
