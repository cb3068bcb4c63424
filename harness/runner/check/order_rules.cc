#include "harness/runner/check/order_rules.h"

namespace ranktest::internal {

void OrderRules::Add(const GroupLedger& group, const Recorded& recorded) {
  const Call& call = *recorded.call;
  const bool transfer = IsPointToPoint(call.kind);
  const bool on_nccl2 = !call.is_queued && HasNccl2(call.torch_version);
  // Otherwise libtorch gives transfers communicators and streams of their own, with rules of their
  // own. And the emulated GPU's queues have NCCL's order.
  if (!orders_ || IsServedBySupervisor(call.kind) || (transfer && !on_nccl2)) return;
  // It has a rule of its own too.
  if (on_nccl2 && transfer && call.peer == recorded.member && call.batch == 0) return;
  // It is refused anyway, and nobody knows how the other transfers would pair up.
  if (call.kind == CallKind::kRecvAnysource) {
    GiveUp();
    return;
  }
  CallOrder::Match match{&group, -1, -1, 0, transfer ? 2 : group.size()};
  match.nth = ++made_[{&group, recorded.member, transfer ? call.kind : CallKind::kBarrier,
                       transfer ? call.peer : -1}];
  if (transfer) {
    match.from = call.kind == CallKind::kSend ? recorded.member : call.peer;
    match.to = call.kind == CallKind::kSend ? call.peer : recorded.member;
  }
  CallOrder::Step step{call.group,
                       call.batch != 0 ? -call.batch : static_cast<std::int64_t>(call.number)};
  if (call.group_call != 0) {
    step = {kNoGroup, call.group_call};
    orders_->of_gpus.Add({recorded.rank, call.gpu}, step, match, recorded);
    if (group.has_shared_rank()) shared_.emplace(recorded.rank, call.group);
  }
  if (on_nccl2) orders_->of_nccl2_groups.Add({recorded.rank, call.group}, step, match, recorded);
  if (!transfer) orders_->of_threads.Add({recorded.rank, call.thread}, step, match, recorded);
}

// NCCL's guide has these under "Point-to-point communication", "Group calls" and "Using multiple
// NCCL communicators concurrently".
std::optional<OrderRules::Hang> OrderRules::FindHang() const {
  if (!orders_) return std::nullopt;
  if (std::vector<Recorded> calls = orders_->of_nccl2_groups.Circle(); !calls.empty()) {
    return Hang{
        Cause::kPortability,
        "the marked calls work on Gloo. On NCCL, from libtorch 2.16 on, all calls of a group "
        "run one after the other, so these wait for each other.\nPut them between "
        "startCoalescing() and endCoalescing(), or change their order. If the test is for "
        "Gloo alone, say Backends(\"gloo\").",
        std::move(calls)};
  }
  std::vector<Recorded> calls = orders_->of_threads.Circle();
  if (calls.empty()) calls = orders_->of_gpus.Circle();
  if (calls.empty()) return std::nullopt;
  if (std::ranges::all_of(
          calls, [&](const Recorded& r) { return shared_.contains({r.rank, r.call->group}); })) {
    return Hang{Cause::kDeadlock,
                "on NCCL, a call may block until the other members have made theirs, and one "
                "thread makes the calls of several.\nPut the calls of all members between "
                "ncclGroupStart() and ncclGroupEnd().",
                std::move(calls)};
  }
  if (calls.front().call->is_queued) {
    return Hang{
        Cause::kPortability,
        "the ranks use their communicators in different orders. Whether the marked calls then "
        "wait for each other depends on NCCL's version and on the room on the GPU.\nMake the "
        "collectives of all communicators in one order on all ranks, also from several threads.",
        std::move(calls)};
  }
  return Hang{Cause::kPortability,
              "the ranks use their groups in different orders. That works on Gloo. On NCCL a "
              "collective may hold up those that its thread makes later, so the marked calls can "
              "wait for each other.\nMake the collectives of all groups in one order on all ranks.",
              std::move(calls)};
}

}  // namespace ranktest::internal
