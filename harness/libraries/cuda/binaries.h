// The device code that nvcc's objects register. Nothing of it is read before its first use.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>

#include "harness/emulator/kernels/code.h"

namespace ranktest::internal {

// These last for good, and are thread-safe.
class Binary {
 public:
  explicit Binary(const void* wrapper) : wrapper_(wrapper) {}

  // Throws ptx::Damaged.
  const ptx::Module& module();

  // By its first use of a __managed__ variable, which may have been before this case.
  std::atomic<bool> is_loaded_by_host{false};

 private:
  const void* wrapper_;
  std::mutex mutex_;
  std::unique_ptr<ptx::Module> module_;
};

// What the host's address of a kernel or of a variable stands for.
class DeviceSymbol {
 public:
  struct Code {
    const ptx::Function* function;
    ptx::Kernel kernel;
  };

  DeviceSymbol(Binary* binary, const char* mangled) : binary(binary), mangled_(mangled) {}

  // One for a kernel that nvcc has not compiled has no binary.
  static DeviceSymbol& OfKernel(const void* address);
  static DeviceSymbol* Find(const void* address);

  const std::string& name();
  // These two give null if there is no PTX of it, and throw ptx::Damaged.
  const Code* code();
  const ptx::Variable* variable();

  Binary* const binary;

 private:
  const char* mangled_;
  std::mutex mutex_;
  std::string name_;
  std::unique_ptr<Code> code_;
};

}  // namespace ranktest::internal
