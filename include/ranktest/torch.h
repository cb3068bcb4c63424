// A rank's libtorch: its process group, store and device. Outside a rank these throw
// std::logic_error with an explanation.
#pragma once

#include <cstdint>
#include <ostream>
#include <string>
#include <vector>

#include <ranktest/ranktest.h>
#include <ranktest/tensor_matchers.h>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>

namespace ranktest {

// The group of all ranks. It exists from before the fixture's constructor until after its
// destructor, and not under NoGroup(). Functional collectives know it by the name "0".
c10::intrusive_ptr<c10d::ProcessGroup> Group();

// The case's store, which starts empty of the test's keys. It is there under NoGroup() too.
c10::intrusive_ptr<c10d::Store> Store();

// Where this rank's tensors belong.
at::Device Device();

// A group of these ranks, numbered in ascending order. Every member calls it and waits for the
// others; any other rank may, and gets null.
c10::intrusive_ptr<c10d::ProcessGroup> NewGroup(std::vector<int> ranks,
                                                detail::Here here = detail::Here());

// Puts a backend that the test built under the same checks as Group(). Every member calls it, and
// from then on uses the result in the backend's place. A ProcessGroup takes the result as
// BackendType::CUSTOM.
c10::intrusive_ptr<c10d::Backend> Watch(c10::intrusive_ptr<c10d::Backend> backend,
                                        detail::Here here = detail::Here());

struct CallRecord {
  std::string kind;  // The method's name, such as "allreduce".
  // Of the tensors that the rank passed in; where it passed none, of those that it received.
  std::vector<std::vector<std::int64_t>> shapes;
  std::int64_t bytes = 0;

  auto operator<=>(const CallRecord&) const = default;
};
std::ostream& operator<<(std::ostream& out, const CallRecord& call);

// The calls that this rank has made on all its groups so far, in order.
std::vector<CallRecord> Calls();

namespace detail {

Members MembersOf(c10d::ProcessGroup& group);
Members MembersOf(c10d::Backend& backend);
template <PointerLike Pointer>
Members MembersOf(const Pointer& group) {
  return group ? MembersOf(*group) : Members();
}

}  // namespace detail
}  // namespace ranktest

// As EXPECT_SAME_ON_ALL_RANKS and EXPECT_NEAR_ON_ALL_RANKS, among the members of a ProcessGroup or
// a backend. Several groups may pass one line. With a null group they do nothing.
#define EXPECT_SAME_IN_GROUP(group, ...)                                        \
  ::ranktest::detail::ValueWriter(__FILE__, __LINE__, #group ", " #__VA_ARGS__) \
      .Among(::ranktest::detail::MembersOf(group))                              \
      .Take((__VA_ARGS__))
#define EXPECT_NEAR_IN_GROUP(group, tensor, atol)                          \
  ::ranktest::detail::ValueWriter(__FILE__, __LINE__, #group ", " #tensor) \
      .Among(::ranktest::detail::MembersOf(group))                         \
      .TakeNear((tensor), (atol))
