// The functions of <ranktest/torch.h>. They need nothing of GoogleTest.
#pragma once

#include <vector>

#include <ranktest/context.h>
#include <ranktest/detail/value_writer.h>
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

namespace detail {

Members MembersOf(c10d::ProcessGroup& group);
Members MembersOf(c10d::Backend& backend);
template <PointerLike Pointer>
Members MembersOf(const Pointer& group) {
  return group ? MembersOf(*group) : Members();
}

}  // namespace detail
}  // namespace ranktest
