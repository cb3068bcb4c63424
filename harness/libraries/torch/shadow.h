// Lets a write through a raw pointer be seen, although no op shows it.
//
// The backend writes to copies of the call's outputs, which are carried back when the test waits.
// Until then all the call's bytes must stay as they are, and a hash tells whether they have.
#pragma once

#include <cstddef>
#include <vector>

#include "harness/libraries/torch/request.h"

namespace ranktest::internal {

class Shadow {
 public:
  // `member` is the caller's rank within the group. Without `outputs_too`, it covers only the
  // tensors that the call does not write.
  Shadow(const Request& request, int member, bool outputs_too);

  bool empty() const { return spans_.empty(); }
  bool IsIntact() const;

  // The request for the backend.
  const Request& request() const { return request_; }
  void Deliver() const;

 private:
  // It outlasts a resize_() of its tensor.
  struct Span {
    c10::Storage storage;
    std::size_t offset = 0;
    std::size_t bytes = 0;
    std::size_t hash = 0;
    at::Tensor copy{};

    // Null if the storage has shrunk.
    char* data() const;
    std::size_t Hash() const;
  };

  void Cover(at::Tensor& tensor, bool with_copy);

  Request request_;
  std::vector<Span> spans_;
};

}  // namespace ranktest::internal
