// Takes the calls of NCCL's C interface to the backend that all collectives go through. This header
// has nothing of libtorch.
#pragma once

#include <nccl.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "harness/runner/protocol/call.h"

namespace ranktest::internal {

struct RawBuffer {
  char* data = nullptr;  // As the emulation reaches it.
  std::size_t bytes = 0;
  std::shared_ptr<void> owner;
};

struct RawCall {
  // For a collective with two buffers, the kind that takes single tensors where c10d has one.
  CallKind kind;
  ncclDataType_t type;
  ncclRedOp_t op = ncclSum;
  std::string factor{};  // One element, if the op is a sum of multiples.
  int peer = -1;
  RawBuffer input{};  // Either is empty where the member has none.
  RawBuffer output{};
  int site = 0;
  int stream = 0;
};

// Of a valid type.
std::size_t SizeOf(ncclDataType_t type);
std::string NameOf(ncclDataType_t type);

class RawMember {
 public:
  struct Issued {
    std::function<bool()> is_done;
    std::function<void()> wait;  // Throws if a call has failed.
  };

  // Waits for the other members. `ranks` holds them.
  RawMember(const std::string& key, const std::vector<int>& ranks, int member);

  // Starts the calls side by side, and reads their inputs now or later.
  Issued Issue(const std::vector<RawCall>& calls, int nccl_group) const;
  // Those that are not done end with an error.
  void Abort() const;

 private:
  struct Backend;
  std::shared_ptr<Backend> backend_;
};

}  // namespace ranktest::internal
