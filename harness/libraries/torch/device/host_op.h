// One run of an op with the CPU's kernel: it views the GPU's tensors as the CPU's, and carries the
// results back. libtorch's cpu_fallback would copy them, and lose writes that no schema declares.
#pragma once

#include <span>

#include "harness/emulator/gpu/command.h"
#include "harness/libraries/torch/op_traits.h"

namespace ranktest::internal {

class HostOp {
 public:
  // What the views lie on. The second is for a kernel that uses no bytes, and so need not wait.
  enum class Bytes : std::uint8_t { kOfGpu, kUnused, kZeros, kOnes };

  // Replaces the arguments by their views. Generators are left to the caller.
  HostOp(const c10::OperatorHandle& op, const OpTraits& traits, std::span<c10::IValue> arguments,
         Bytes bytes);

  c10::Device device() const { return device_; }
  // Whether the host needs a result, or its size.
  bool waits() const { return waits_; }
  // Those of the arguments, and later of the results too.
  gpu::Operands operands() const;

  // After the kernel. Gives the GPU's tensors the shapes and memory that their views have got, and
  // replaces the results by tensors of the GPU.
  void CarryBack(std::span<c10::IValue> results, int site);

 private:
  struct Pair {
    at::Tensor gpu;
    at::Tensor host;
    bool write;
    bool is_picked;
  };
  struct StoragePair {
    c10::Storage gpu;
    c10::Storage host;
    const void* data;  // The host's at first. A resize changes that.
  };

  void ToHost(c10::IValue& value, bool write, bool is_picked);
  at::Tensor ToHost(const at::Tensor& tensor, bool write, bool is_picked);
  c10::Storage ToHost(const c10::Storage& storage);
  at::Tensor ViewOfFreed(const at::Tensor& tensor, bool write);
  void Expect(c10::Device device);
  void ExpectAll(const c10::IValue& value);
  void RefuseDtypes() const;

  void FollowResize(const StoragePair& pair) const;
  void ToGpu(c10::IValue& value);
  at::Tensor ToGpu(const at::Tensor& given);
  c10::Storage ToGpu(const c10::Storage& storage);

  const c10::OperatorHandle& op_;
  const OpTraits& traits_;
  Bytes bytes_;
  bool waits_;
  int site_ = 0;
  c10::Device device_{c10::kMeta};  // Until an argument has one.
  c10::SmallVector<Pair, 6> pairs_;
  c10::SmallVector<StoragePair, 6> storages_;
  // The tensors whose storage is too short, with the pages of their views.
  std::vector<std::pair<at::Tensor, std::shared_ptr<char>>> freed_;
};

}  // namespace ranktest::internal
