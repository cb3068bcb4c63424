#include "harness/runner/report/misuse_text.h"

#include "harness/runner/report/call_table.h"

namespace ranktest::internal {
namespace {

std::string DescribeMisuseOfMpi(Misuse misuse, const std::string& who, const std::string& by,
                                const std::string& call) {
  if (misuse == Misuse::kNeverAwaited) {
    return "Misuse: " + who + " never completed the request of " + call +
           ".\nGive it to MPI_Wait or MPI_Waitall. A receive that may get nothing needs MPI_Cancel "
           "first.";
  }
  return "Misuse: on " + who + ", " + (misuse == Misuse::kChangedInFlight ? "something" : by) +
         (misuse == Misuse::kReadInFlight ? " read" : " wrote to") + " the buffer of " + call +
         " before its wait.\nComplete the request first, or use another buffer.";
}

}  // namespace

std::string DescribeMisuse(const Misused& misused, const RankSet& ranks,
                           const std::string& call_place, const std::string& by_place) {
  const auto at = [](const std::string& place) { return place.empty() ? "" : " at " + place; };
  const std::string call = "call " + std::to_string(misused.call.number) + " (" +
                           DescribeCall(misused.call) + at(call_place) + ")";
  const std::string who = NameRanks(ranks);
  const std::string by = misused.by + at(by_place);
  if (IsMpi(misused.call)) return DescribeMisuseOfMpi(misused.misuse, who, by, call);
  switch (misused.misuse) {
    case Misuse::kNeverAwaited:
      return "Misuse: " + who + " never waited for " + call +
             ".\nCall wait() on its Work, use its future, or set asyncOp = false.";
    case Misuse::kWrittenInFlight:
      return "Misuse: on " + who + ", " + by + " wrote to a tensor that " + call +
             " was still using.\nWait for the call first, or give it a copy.";
    case Misuse::kReadInFlight:
      return "Misuse: on " + who + ", " + by + " read a tensor that " + call +
             " was still writing.\nWait for the call first.";
    case Misuse::kChangedInFlight:
      return "Misuse: on " + who + ", something wrote to a tensor that " + call +
             " was still using.\nLook for a write through data_ptr(), an accessor or another raw "
             "pointer between the call and its wait().";
    case Misuse::kOutputsOverlap:
      return "Misuse: on " + who + ", the outputs of " + call +
             " overlap each other.\nGive each its own memory. std::vector<at::Tensor>(n, tensor) "
             "holds one tensor n times.";
    case Misuse::kSharedKeys:
      return "Misuse: two groups write the same keys of the store. The one that " + who + " made" +
             at(by_place) + " writes \"" + misused.by +
             "\", as another has, so its members may connect to the wrong peers.\n"
             "Give each group a c10d::PrefixStore with a prefix of its own.";
    case Misuse::kStaleKeys:
      return "Stale keys: the group that " + who + " made" + at(by_place) +
             " writes the same keys of the store as an earlier one. On NCCL a member may read the "
             "earlier group's id.\n"
             "Give each group a c10d::PrefixStore with a prefix of its own.";
    case Misuse::kCutsGraph:
      return "Cut graph: on " + who + ", backward() came to a result of " +
             DescribeCall(misused.call) + at(call_place) +
             ", and no gradient flows back through a collective to its input.\nWrap the call in a "
             "torch::autograd::Function. If no gradient is wanted, pass input.detach().";
    case Misuse::kLayout:
      break;
  }
  return "Misuse: " + who + " passed a tensor with gaps or repeats in its memory to " + call +
         ".\nGloo would treat it as contiguous, give wrong values and overwrite its "
         "neighbours. Pass tensor.contiguous(), and copy the result back.";
}

}  // namespace ranktest::internal
