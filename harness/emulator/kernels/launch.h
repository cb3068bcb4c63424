// One launch of a kernel: what it is given, what it asks of the GPU around it, and how it fails.
#pragma once

#include <memory>
#include <string>

#include "harness/emulator/gpu/command.h"
#include "harness/emulator/kernels/code.h"

namespace ranktest::internal::ptx {

using Size = std::array<U32, 3>;

struct Launch {
  Size grid{1, 1, 1};
  Size block{1, 1, 1};
  U32 dynamic_shared_bytes = 0;
  // Further blocks start only when one of these has ended.
  U32 most_resident_blocks = 1;
  std::vector<char> parameters{};
  U64 grid_barrier = 0;  // For a cooperative launch, the address of some zeros.
  bool finds_races = true;
};

// It ends the launch. The texts are as in GpuMisused.
struct Fault {
  enum class Kind : U8 { kIllegalAddress, kMisaligned, kAssertion, kOther, kNotEmulated };

  Kind kind;
  std::string did;
  std::string advice;
  std::string origin{};
  int origin_site = 0;
  // The warp adds these.
  std::string thread{};
  std::string_view line{};
};

// One of the two accesses of a race between the threads of a launch.
struct ThreadUse {
  std::string thread;
  bool writes;
  std::string_view line;
  bool is_copy_in_flight = false;
};

struct ThreadRace {
  std::string memory;
  ThreadUse earlier;
  ThreadUse later;
  bool is_in_block = true;
};

class Device {
 public:
  virtual ~Device() = default;

  // The allocation that holds the address, or null.
  virtual std::shared_ptr<gpu::Allocation> Find(U64 address) = 0;
  // Throws a Fault unless the launch may use the address. `did` is such as "read 4 bytes of ".
  virtual std::shared_ptr<gpu::Allocation> FindUsable(U64 address, const std::string& did) = 0;
  virtual U64 AddressOf(const Variable& variable) = 0;
  // For malloc() and free() in device code. The first may give 0, and the second false.
  virtual U64 Allocate(U64 bytes) = 0;
  virtual bool Free(U64 address) = 0;
  virtual void Print(std::string_view text) = 0;

  // A thread is about to poll these bytes, and what it finds may order the launch after other work.
  virtual void BeforePoll(const gpu::Operand& flags) = 0;
  // A thread is about to write a word that the host may be polling.
  virtual void BeforeFlag(const gpu::Operand& flag) = 0;
  // For the first of a launch.
  virtual void OnRace(const ThreadRace& race) = 0;
};

}  // namespace ranktest::internal::ptx
