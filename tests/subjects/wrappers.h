// Calls as real code makes them: through a layer of its own.
#pragma once

#include <ranktest/torch.h>

namespace wrappers {

using Tensors = std::vector<at::Tensor>;
using GroupPointer = c10::intrusive_ptr<c10d::ProcessGroup>;
using Work = c10::intrusive_ptr<c10d::Work>;

inline at::Tensor Filled(at::IntArrayRef shape, double value = 1) {
  return at::full(shape, value, ranktest::Device());
}

inline Work StartSum(const at::Tensor& tensor, const GroupPointer& group = ranktest::Group()) {
  Tensors list{tensor};
  return group->allreduce(list);  // <wrapper>
}

inline void Sum(const at::Tensor& tensor, const GroupPointer& group = ranktest::Group()) {
  StartSum(tensor, group)->wait();
}

inline Work Gather(at::Tensor whole, at::Tensor part) {
  return ranktest::Group()->getDefaultBackend()->_allgather_base(whole, part);
}

inline Work Scatter(at::Tensor part, at::Tensor whole) {
  return ranktest::Group()->getDefaultBackend()->_reduce_scatter_base(part, whole);
}

inline Work Send(const at::Tensor& tensor, int to) {
  Tensors list{tensor};
  return ranktest::Group()->send(list, to, 0);
}

inline Work Recv(const at::Tensor& tensor, int from) {
  Tensors list{tensor};
  return ranktest::Group()->recv(list, from, 0);
}

inline Work RecvAny(const at::Tensor& tensor) {
  Tensors list{tensor};
  return ranktest::Group()->recvAnysource(list, 0);
}

}  // namespace wrappers

// Defines Bug.name and Mended.name, which run the body that follows with `bug` true and false.
#define BUG_AND_MENDED(name, ...)                       \
  void name(bool bug);                                  \
  DIST_TEST(Bug, name, __VA_ARGS__) { name(true); }     \
  DIST_TEST(Mended, name, __VA_ARGS__) { name(false); } \
  void name(bool bug)
