// The functions of <ranktest/torch.h>.

#include <algorithm>
#include <stdexcept>

#include <ranktest/detail/groups.h>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include "harness/libraries/torch/c10d/recording_backend.h"
#include "harness/libraries/torch/c10d/torch_runtime.h"
#include "harness/runner/rank/context.h"
#include "harness/support/base/text.h"

namespace ranktest::internal {
namespace {

// A backend knows only its own numbering, so its members tell each other their ranks over it.
std::vector<int> AskMembers(c10d::Backend& backend, at::Device device) {
  Tensors own{at::full({1}, Rank(), at::TensorOptions(device).dtype(at::kInt))};
  const at::Tensor all = at::empty({backend.getSize(), 1}, own[0].options());
  std::vector<Tensors> lists{all.unbind()};
  backend.allgather(lists, own)->wait();
  const at::Tensor ranks = all.cpu();
  return {ranks.const_data_ptr<int>(), ranks.const_data_ptr<int>() + ranks.numel()};
}

}  // namespace
}  // namespace ranktest::internal

namespace ranktest {

using internal::Groups;
using internal::RankContext;

c10::intrusive_ptr<c10d::ProcessGroup> Group() { return Groups::For("ranktest::Group()").World(); }

c10::intrusive_ptr<c10d::Store> Store() { return Groups::For("ranktest::Store()").Store(); }

at::Device Device() { return Groups::For("ranktest::Device()").device(); }

c10::intrusive_ptr<c10d::ProcessGroup> NewGroup(std::vector<int> ranks, detail::Here here) {
  Groups& groups = Groups::For("ranktest::NewGroup()");
  const std::string written = internal::JoinNumbers(ranks, ", ");
  std::ranges::sort(ranks);
  if (ranks.empty() || ranks.front() < 0 || ranks.back() >= WorldSize() ||
      std::ranges::adjacent_find(ranks) != ranks.end()) {
    throw std::invalid_argument("ranktest::NewGroup({" + written +
                                "}) needs one or more different ranks from 0 to " +
                                std::to_string(WorldSize() - 1) + ".");
  }
  internal::CallLog& log = internal::ThisRank().calls();
  const internal::Membership membership = internal::MeetMembers(
      "group", std::move(ranks), groups.transport(), log.SiteAt(here.file, here.line));
  if (membership.group == internal::kNoGroup) return {};
  auto group = groups.MakeGroup(membership, log.GroupKey(membership.group));
  internal::ThisRank().turns().AfterWait();
  return group;
}

c10::intrusive_ptr<c10d::Backend> Watch(c10::intrusive_ptr<c10d::Backend> backend,
                                        detail::Here here) {
  const at::Device device = Groups::For("ranktest::Watch()").device();
  if (!backend) throw std::invalid_argument("ranktest::Watch() was given a null backend.");
  // The harness's own are watched already.
  if (dynamic_cast<internal::BackendAdapter*>(backend.get()) != nullptr) return backend;

  internal::CallLog& log = internal::ThisRank().calls();
  if (backend->getSize() == WorldSize()) {
    // So that a rank that fails to call it is named.
    internal::Call call;
    call.kind = internal::CallKind::kWatch;
    call.site = log.SiteAt(here.file, here.line);
    internal::ThisRank().Serve(std::move(call));
  }
  const bool gloo = dynamic_cast<c10d::ProcessGroupGloo*>(backend.get()) != nullptr;
  const std::vector<int> members =
      internal::AskMembers(*backend, gloo ? at::Device(at::kCPU) : device);
  const int group = log.JoinGroup("watched", members, internal::TransportOf(*backend));
  internal::ThisRank().turns().AfterWait();
  return Groups::recordings().Record(std::move(backend), {group, members});
}

detail::Members detail::MembersOf(c10d::Backend& backend) {
  RankContext& rank = RankContext::For("An assertion in a group");
  auto* const adapter = dynamic_cast<internal::BackendAdapter*>(&backend);
  if (adapter == nullptr) {
    throw std::invalid_argument(
        "ranktest does not know the members of this group. Pass its backend through "
        "ranktest::Watch().");
  }
  const internal::Membership membership = adapter->membership();
  return {rank.calls().GroupKey(membership.group), membership.members};
}

detail::Members detail::MembersOf(c10d::ProcessGroup& group) {
  const std::vector<c10::Device> devices = group.getDeviceTypes();
  if (devices.empty())
    throw std::invalid_argument("ranktest was given a group that has no backend.");
  const auto backend = group.getBackend(devices.front().type());
  return MembersOf(*backend);
}

}  // namespace ranktest
