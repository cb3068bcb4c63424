// Runs PTX with no machine around it.
#pragma once

#include <cstring>

#include <gmock/gmock.h>

#include "harness/emulator/gpu/memory.h"
#include "harness/emulator/kernels/decoder.h"
#include "harness/emulator/kernels/fat_binary.h"
#include "harness/emulator/kernels/grid.h"

namespace ranktest::internal::ptx {

class BareDevice : public Device {
 public:
  std::shared_ptr<gpu::Allocation> Find(U64 address) override {
    return memory_.Find(gpu::AsPointer(address));
  }
  std::shared_ptr<gpu::Allocation> FindUsable(U64 address, const std::string& did) override {
    if (!Find(address)) throw Fault{Fault::Kind::kIllegalAddress, did + "nothing", ""};
    return Find(address);
  }
  U64 AddressOf(const Variable& variable) override {
    if (variable.bytes > 1 << 20) throw Damaged("too large for a test");
    if (variables_.contains(&variable)) return variables_[&variable];
    const U64 address = variables_[&variable] = Allocate(variable.bytes + 1);
    module_->Initialize(variable, At<char>(address),
                        [this](const Variable& other) { return AddressOf(other); });
    return address;
  }
  U64 Allocate(U64 bytes) override {
    return memory_.Allocate({gpu::Allocation::Kind::kRaw, 0, bytes})->begin;
  }
  bool Free(U64 address) override { return Find(address) != nullptr; }
  void Print(std::string_view text) override { printed += text; }
  void BeforePoll(const gpu::Operand& /*flags*/) override {}
  void BeforeFlag(const gpu::Operand& /*flag*/) override {}
  void OnRace(const ThreadRace& found) override {
    race = found.earlier.thread + " and " + found.later.thread;
  }

  template <typename T>
  T* At(U64 address) {
    const auto allocation = Find(address);
    return reinterpret_cast<T*>(allocation->Reach(address, allocation->end() - address));
  }

  // Runs the last function of the text, whose one parameter is `pointer`. Gives what it has used.
  gpu::Operands Run(const std::string& text, U64 pointer, U32 threads, U32 blocks = 1) {
    variables_.clear();
    module_ = std::make_unique<Module>(std::vector{text});
    const Kernel kernel = Decode(*module_, module_->functions().back());
    Launch launch{{blocks, 1, 1}, {threads, 1, 1}, 0, blocks, std::vector<char>(sizeof pointer)};
    std::memcpy(launch.parameters.data(), &pointer, sizeof pointer);
    Grid grid(kernel, launch, *this);
    EXPECT_EQ(grid.Run(), Grid::State::kEnded);
    return grid.TakeUses(true);
  }

  std::string printed;
  std::string race;

 private:
  gpu::Memory memory_;
  std::unique_ptr<Module> module_;
  std::map<const Variable*, U64> variables_;
};

// A kernel in which %p points at the thread's `bytes` of its parameter's memory, and %t is its
// index.
inline std::string KernelWith(const std::string& statements, int bytes) {
  return ".version 8.0\n.target sm_90\n.address_size 64\n.entry k(.param .u64 memory) {\n"
         ".reg .b64 %p, %first;\n.reg .b32 %t;\n"
         "ld.param.u64 %first, [memory];\nmov.u32 %t, %tid.x;\nmad.wide.u32 %p, %t, " +
         std::to_string(bytes) + ", %first;\n" + statements + "\n}";
}

}  // namespace ranktest::internal::ptx
