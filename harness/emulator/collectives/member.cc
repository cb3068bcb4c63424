#include "harness/emulator/collectives/member.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "harness/emulator/collectives/gloo_wire.h"
#include "harness/emulator/collectives/overlaps.h"
#include "harness/emulator/gpu/own_gpus.h"
#include "harness/runner/rank/context.h"
#include "harness/runner/rank/runtime.h"
#include "harness/support/base/text.h"

namespace ranktest::internal {
namespace {

struct Deadline {
  std::chrono::steady_clock::time_point time;
  const QueuedCall* call;
};

// Of the calls that run, by their numbers. It is for jobs of the network.
std::map<std::uint64_t, Deadline>& Deadlines() {
  static auto* const deadlines = new std::map<std::uint64_t, Deadline>;
  return *deadlines;
}

// A message of an earlier case on kept ranks may still be on its way.
std::uint64_t NameOnTheWire(const std::string& key) {
  return std::hash<std::string>()(key + "/" + std::to_string(CasesJoined()));
}

std::shared_ptr<Neighbours> NeighboursOf(const std::string& key) {
  struct ByKey {
    std::mutex mutex;
    std::map<std::string, std::weak_ptr<Neighbours>> neighbours;
  };
  auto& all = OfThisCase<ByKey>();
  const std::scoped_lock lock(all.mutex);
  std::shared_ptr<Neighbours> own = all.neighbours[key].lock();
  if (!own) all.neighbours[key] = own = std::make_shared<Neighbours>(ThisRank().assignment().rank);
  return own;
}

}  // namespace

Network& TheNetwork() {
  static auto* const network = new Network;
  return *network;
}

void ConnectNetwork() {
  const int ranks = ThisRank().spec().world_size;
  if (ranks == 1 || TheNetwork().is_connected()) return;
  Runtime* const runtime = InstalledRuntime();
  TheNetwork().Connect(runtime != nullptr ? runtime->ConnectRanks() : ConnectWithGloo(), ranks);
}

std::uint64_t& CasesJoined() {
  static std::uint64_t cases = 0;
  return cases;
}

std::exception_ptr (*&ErrorMaker())(const std::string& message) {
  static std::exception_ptr (*make)(const std::string&) = nullptr;
  return make;
}

// A command from its launch to its end. Once it has started, it is for jobs of the network.
class Member::Run : public std::enable_shared_from_this<Run> {
 public:
  explicit Run(std::vector<QueuedCall> calls) : calls_(std::move(calls)), left_(calls_.size()) {}

  gpu::Command Prepare() {
    const QueuedCall& first = calls_.front();
    gpu::Command command{gpu::Command::Kind::kCall, first.op, first.call.site};
    command.call = calls_.back().call.number;
    for (QueuedCall& call : calls_) {
      for (gpu::Operand& operand : std::exchange(call.operands, {})) {
        operand.op = call.op;
        operand.site = call.call.site;
        command.operands.push_back(std::move(operand));
      }
      Member& member = *call.member;
      const std::scoped_lock lock(member.mutex_);
      if (member.errors_ == Errors::kAreThrown && *member.errors_seen_)
        member.errors_seen_ = std::make_shared<std::atomic<bool>>(false);
      errors_seen_.push_back(member.errors_seen_);
      joins_streams_ =
          joins_streams_ || std::ranges::count(member.ranks_, rank_.assignment().rank) > 1;
    }
    command.joins_streams = joins_streams_;
    command.on_needed = [self = shared_from_this()] { self->Need(); };
    command.run = [self = shared_from_this()](const gpu::Event& event) {
      TheNetwork().Post([self, event] { self->Start(event); });
    };
    return command;
  }

  const std::vector<QueuedCall>& calls() const { return calls_; }

 private:
  void Need() {
    for (const QueuedCall& call : calls_) {
      if (!rank_.calls().EndsInTime(call.timeout)) rank_.calls().Need(call.call.number);
    }
  }

  void Start(const gpu::Event& event) {
    const gpu::Clock start = joins_streams_ ? TheGpus().ClockOf(event) : gpu::Clock();
    for (std::size_t i = 0; i < calls_.size(); ++i) {
      const QueuedCall& call = calls_[i];
      Member& member = *call.member;
      // One that cannot succeed is not to meet a call of another member.
      if (!member.communicator_->is_broken()) rank_.calls().Start(call.call.number, call.timeout);
      if (call.timeout.count() > 0)
        Deadlines()[call.call.number] = {std::chrono::steady_clock::now() + call.timeout, &call};
      std::vector<Neighbours::Ticket> tickets;
      if (joins_streams_) {
        for (const Transfer& transfer : call.transfers)
          tickets.push_back(member.neighbours_->Start(member.ranks(), member.index_, transfer,
                                                      call.call.of_pair, start));
      }
      member.communicator_->Start(
          call.transfers, call.call.of_pair,
          [self = shared_from_this(), event, i, tickets](const std::string& error) {
            for (const Neighbours::Ticket& ticket : tickets) ticket(self->after_);
            self->End(event, i, error);
          });
    }
  }

  void End(const gpu::Event& event, std::size_t index, const std::string& error) {
    const std::uint64_t number = calls_[index].call.number;
    Deadlines().erase(number);
    if (!error.empty())
      Fail(index, "NCCL error in " + std::string(calls_[index].op) + ". " + error + ".");
    // In this order, so that the rank never seems to wait for nothing.
    if (--left_ == 0) TheGpus().Finish(event, after_, error_);
    rank_.calls().End(number);
  }

  void Fail(std::size_t index, const std::string& message) {
    const QueuedCall& call = calls_[index];
    rank_.calls().Fail(call.call.number, message);
    const bool throws = call.member->errors_ == Errors::kAreThrown;
    if (!error_) error_ = {throws ? ErrorMaker()(message) : nullptr, errors_seen_[index]};
    const std::scoped_lock lock(call.member->mutex_);
    call.member->failed_calls_[call.call.number] = message;
  }

  RankContext& rank_ = ThisRank();
  std::vector<QueuedCall> calls_;
  std::vector<std::shared_ptr<std::atomic<bool>>> errors_seen_;  // For each call.
  bool joins_streams_ = false;
  std::size_t left_;
  gpu::Clock after_;
  std::optional<gpu::LateError> error_;
};

gpu::Event EnqueueCalls(const gpu::Stream& stream, std::vector<QueuedCall> calls,
                        gpu::Advice advice) {
  CallLog& log = ThisRank().calls();
  if (ThisRank().spec().check) ReportOverlaps(calls);
  for (const QueuedCall& call : calls) {
    log.Settle(call.call.number, false);
    const std::scoped_lock lock(call.member->mutex_);
    TheGpus().StreamWaits(stream, call.member->LastOf(call.call));
  }
  const auto run = std::make_shared<Member::Run>(std::move(calls));
  gpu::Command command = run->Prepare();
  command.advice = std::move(advice);
  gpu::Event event = TheGpus().Enqueue(stream, std::move(command));
  for (const QueuedCall& call : run->calls()) {
    const std::scoped_lock lock(call.member->mutex_);
    call.member->LastOf(call.call) = event;
  }
  return event;
}

void EndOverdueCalls() {
  TheNetwork().Post([] {
    const auto is_overdue = [now = std::chrono::steady_clock::now()](const auto& entry) {
      return entry.second.time <= now;
    };
    for (auto first = Deadlines().end();
         (first = std::ranges::find_if(Deadlines(), is_overdue)) != Deadlines().end();) {
      const QueuedCall& call = *first->second.call;
      const std::shared_ptr<Communicator> communicator = call.member->communicator_;
      communicator->Break("Timed out waiting " + std::to_string(call.timeout.count()) + "ms for " +
                          std::string(call.op));
    }
  });
}

Member::Member(int group, std::vector<int> ranks, int index, Errors errors)
    : group_(group),
      key_(ThisRank().calls().GroupKey(group)),
      index_(index),
      size_(static_cast<int>(ranks.size())),
      errors_(errors),
      // With the checks, the supervisor names a mismatch, and an error would only add to that.
      communicator_(std::make_shared<Communicator>(
          TheNetwork(), Communicator::Seat{NameOnTheWire(key_), ranks, index},
          !ThisRank().spec().check)),
      neighbours_(NeighboursOf(key_)),
      ranks_(std::move(ranks)) {
  TheNetwork().Post([own = communicator_] { TheNetwork().Listen(own->address(), own); });
}

Member::~Member() {  // NOLINT(bugprone-exception-escape): nothing could be done about it.
  TheNetwork().Post([address = communicator_->address()] { TheNetwork().StopListening(address); });
}

std::string Member::NextKey(const std::string& purpose) {
  const std::scoped_lock lock(mutex_);
  return key_ + "/" + purpose + "#" + std::to_string(++meetings_[purpose]);
}

std::vector<int> Member::ranks() {
  const std::scoped_lock lock(mutex_);
  return ranks_;
}

void Member::SetRank(int member, int rank) {
  {
    const std::scoped_lock lock(mutex_);
    if (std::exchange(ranks_.at(static_cast<std::size_t>(member)), rank) == rank) return;
  }
  TheNetwork().Post([own = communicator_, member, rank] { own->SetRank(member, rank); });
}

void Member::Announce(Call& call, std::int64_t bytes) const {
  RankContext& rank = ThisRank();
  call.group = group_;
  call.is_queued = true;
  rank.history().Add(call, bytes);
  rank.fault_injector().BeforeCall();
  rank.calls().Begin(call);
}

void Member::Refuse(const Call& call, const std::string& reason) {
  ThisRank().calls().Settle(call.number, true);
  ThisRank().calls().Fail(call.number, reason);
}

gpu::Event& Member::LastOf(const Call& call) { return last_[call.of_pair ? call.peer : -1]; }

std::vector<gpu::Event> Member::LastCalls() {
  const std::scoped_lock lock(mutex_);
  const auto events = std::views::values(last_);
  return {events.begin(), events.end()};
}

void Member::Abort(const std::string& reason) {
  MarkErrorsSeen();
  // The others may still be ending calls that have ended here.
  const bool tells_others =
      !std::ranges::all_of(LastCalls(), [](const gpu::Event& e) { return TheGpus().HasEnded(e); });
  TheNetwork().Post([own = communicator_, reason, tells_others] {
    tells_others ? own->Break(reason) : own->FailHere(reason);
  });
}

void Member::FailToConnect() {
  TheNetwork().Post([own = communicator_] {
    own->Break("Timed out, or connection closed, before all members had come to their first call");
  });
}

std::string Member::Error(std::optional<std::uint64_t> call) {
  const std::scoped_lock lock(mutex_);
  const auto failed = call ? failed_calls_.find(*call) : failed_calls_.begin();
  return failed == failed_calls_.end() ? "" : failed->second;
}

bool Member::MarkErrorsSeen() {
  const std::scoped_lock lock(mutex_);
  return errors_seen_->exchange(true);
}

}  // namespace ranktest::internal
