#include "harness/runner/verdict/null_hint.h"

#include "harness/runner/config/platform.h"
#include "harness/support/base/text.h"

namespace ranktest::internal {
namespace {

bool ReturnsNullWork(const CaseSpec& spec, const Call& call) {
  return RulesFor(spec) == Rules::kNccl && spec.nccl_rules == RulesMode::kError &&
         !HasNccl2(call.torch_version) &&
         (!call.async || (call.batch != 0 && IsPointToPoint(call.kind)));
}

}  // namespace

std::string HintAtNull(const CaseSpec& spec, const Call* last, const Call* null_group) {
  if (last != nullptr && ReturnsNullWork(spec, *last)) {
    return "Its last call, " + std::string(CallName(last->kind)) +
           ", returned a null Work, as NCCL does " +
           (last->async ? "within a batch." : "for asyncOp = false.");
  }
  if (null_group == nullptr) return "";
  return "It used a null pointer. NewGroup({" +
         RankRanges({null_group->members.begin(), null_group->members.end()}) +
         "}) had given it a null group, since it is not a member. Test the group before you use "
         "it.";
}

}  // namespace ranktest::internal
