#include "harness/runner/check/nccl_waits.h"

#include <algorithm>

namespace ranktest::internal {
namespace {

// One member waits to hear from another, which sends to a third.
std::string FindWrongPeer(const std::vector<CallInVain>& calls) {
  for (const CallInVain& sender : calls) {
    for (const CallInVain& receiver : calls) {
      const Recorded& send = *sender.recorded;
      const Recorded& recv = *receiver.recorded;
      if (send.call->kind != CallKind::kSend || recv.call->kind != CallKind::kRecv ||
          (recv.call->peer == send.member) == (send.call->peer == recv.member))
        continue;
      return "\nMember " + std::to_string(send.member) + " sends to member " +
             std::to_string(send.call->peer) + ", and member " + std::to_string(recv.member) +
             " receives from member " + std::to_string(recv.call->peer) +
             ".\nCheck the peers: each send needs a recv that names its sender.";
    }
  }
  return "";
}

}  // namespace

std::string AdviseOnOrder(const Call& call) {
  return std::string("Put calls that need each other between ") +
         (call.group_call != 0 ? "ncclGroupStart() and ncclGroupEnd()"
                               : "startCoalescing() and endCoalescing()") +
         ", or change their order.";
}

void ExplainNcclWaits(const std::vector<CallInVain>& calls, Finding& finding) {
  const auto is_of_emulator = [](const CallInVain& c) {
    return c.recorded->call->is_queued || c.recorded->call->kind == CallKind::kCommDestroy;
  };
  if (std::ranges::none_of(calls, is_of_emulator)) return;
  if (const std::string wrong_peer = FindWrongPeer(calls); !wrong_peer.empty()) {
    finding.text += wrong_peer;
    return;
  }
  const auto blocks = std::ranges::find_if(calls, [](const CallInVain& c) {
    return c.connects || c.recorded->call->kind == CallKind::kCommDestroy;
  });
  if (blocks == calls.end() || std::ranges::any_of(calls, &CallInVain::lacks_finished_rank)) return;
  const Call& call = *blocks->recorded->call;
  // NCCL's guide, on ncclCommDestroy and on NCCL_RUNTIME_CONNECT.
  if (call.kind == CallKind::kCommDestroy &&
      std::ranges::any_of(calls, [](const CallInVain& c) { return c.recorded->call->is_queued; })) {
    finding.text +=
        "\nOne member destroys a communicator while another still makes calls. Destroy it on all "
        "of them at the same point.";
  } else if (call.kind == CallKind::kCommDestroy) {
    finding.cause = Cause::kPortability;
    finding.text +=
        "\nncclCommDestroy waits for the other members on its node, depending on NCCL's version "
        "and "
        "transport.\nDestroy the communicator on all of them at the same point, or finalize it "
        "first.";
  } else if (call.group_call == 0) {
    finding.text +=
        "\nA group's first call blocks until all members have made theirs, and so does the "
        "first send or recv between two ranks until the peer's.";
    if (IsPointToPoint(call.kind)) finding.text += "\n" + AdviseOnOrder(call);
  } else if (IsPointToPoint(call.kind) || blocks->shares_rank) {
    finding.text +=
        "\nA first call blocks until its partners have made theirs.\n" + AdviseOnOrder(call);
  } else {
    finding.cause = Cause::kPortability;
    finding.text +=
        "\nFrom NCCL 2.22 on, a communicator's first collective blocks until all members have made "
        "theirs, "
        "unless NCCL_RUNTIME_CONNECT is 0.\nMake one collective on all members after the "
        "communicator is made.";
  }
}

}  // namespace ranktest::internal
