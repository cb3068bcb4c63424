// All that a stream does is a command: a copy, a kernel, an op of libtorch's, a call of NCCL's or a
// host function.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <boost/container/small_vector.hpp>

#include "harness/emulator/gpu/allocation.h"

namespace ranktest::internal::gpu {

struct Operand {
  std::shared_ptr<Allocation> allocation;
  Use use;
  // For a report. Without a type it counts bytes, and without a shape too it is the allocation.
  std::string_view type{};
  boost::container::small_vector<std::int64_t, 4> shape{};
  // Where a command stands for several calls of the program, the one that was given this.
  std::string_view op{};
  int site = 0;
  // These two are for a launch. One that is early has the first of its two ticks.
  std::string_view line{};
  bool is_early = false;
};
using Operands = std::vector<Operand>;

// Such as "float32[2,3]".
std::string Describe(const Operand& operand);

// A gather in place leaves its input, which lies within its output, as it is. This takes the bytes
// that are read out of those that are written.
void SpareInputs(Operands& operands);

// Registered memory has no second mapping, so its pages are open while a command uses them. These
// hold them so.
using Loans = std::vector<std::shared_ptr<void>>;
Loans Borrow(const Operands& operands);

// What the program calls the calling thread's present work, such as "step > backward", or null.
std::shared_ptr<const std::string>& CurrentRange();

// A command in its queue, or a mere place in the order of commands. Null lies before all.
struct Node;
using Event = std::shared_ptr<Node>;

struct Command {
  enum class Kind : std::uint8_t {
    kWork,
    kKernel,  // It finds its operands as it runs, and gives them to Machine::Touch().
    // The same for device code, which may stop to wait, and goes on until Machine::Finish(). It has
    // two ticks: whoever sees a flag that it has set follows the first.
    kLaunch,
    kHostFunction,  // It runs on a thread of its GPU's, and starts late.
    kCall,          // It only begins, and goes on until Machine::Finish() is called.
  };

  Kind kind = Kind::kWork;
  std::string_view op;  // This and those of the operands must outlast the rank.
  int site = 0;
  Operands operands{};
  // It gets its own event.
  std::function<void(const Event&)> run{};
  // Its kernel is yet to be loaded. So it starts after all earlier work of its GPU, which orders
  // nothing.
  bool loads = false;

  // The rest is for a call.
  std::uint64_t call = 0;  // Its number.
  Advice advice{};
  // Its end comes after work of other streams, which is not known before.
  bool joins_streams = false;
  // Called once, when the host first waits or polls for something that needs this command.
  std::function<void()> on_needed{};
};

}  // namespace ranktest::internal::gpu
