#include "harness/runner/supervisor/event_recorder.h"

#include <algorithm>
#include <type_traits>
#include <utility>

#include "harness/runner/verdict/verdict.h"
#include "harness/support/base/limits.h"

namespace ranktest::internal {

EventRecorder::EventRecorder(const CaseSpec& spec)
    : counts_(static_cast<std::size_t>(spec.world_size)) {
  record_.spec = spec;
  if (!spec.expected_failure.empty()) expected_ = std::make_unique<Pattern>(spec.expected_failure);
}

void EventRecorder::Note(int rank, Fact fact) {
  record_.history.push_back({rank, std::move(fact)});
}

bool EventRecorder::AllIsWell() const {
  return std::ranges::all_of(record_.history, [](const Entry& entry) {
    const auto* const crashed = std::get_if<Crashed>(&entry.fact);
    return (crashed != nullptr && crashed->signal == 0) ||
           std::holds_alternative<Suspended>(entry.fact) ||
           std::holds_alternative<PhaseEntered>(entry.fact) ||
           std::holds_alternative<PropertyRecorded>(entry.fact) ||
           std::holds_alternative<Finished>(entry.fact);
  });
}

bool EventRecorder::HasFinding() const {
  return std::ranges::any_of(record_.history, [](const Entry& entry) {
    return std::holds_alternative<Finding>(entry.fact);
  });
}

void EventRecorder::Add(int rank, const Event& event) {
  Counts& counts = counts_.at(static_cast<std::size_t>(rank));
  if (record_.spec.trace) Trace(rank, counts, event);
  // A loop can bring any number of some events. The first of each kind decides the verdict.
  std::visit(
      Overloaded{
          [&](const Failed& failed) {
            KeepsWhole(counts, failed.message) ? Note(rank, failed)
                                               : AddFailure(rank, counts, failed);
          },
          [&](const PropertyRecorded& property) {
            if (counts.properties++ < kMaxPropertiesKept) Note(rank, property);
          },
          [&](const PlatformChosen& chosen) { record_.platform = chosen.platform; },
          [&](const SiteSeen& site) { record_.sites[{rank, site.site}] = site; },
          [&](const CallFailed& failed) {
            if (IsConnectionError(failed.message) && !std::exchange(counts.lost_peer, true)) {
              Note(rank, failed);
            }
          },
          [&](const Crashed& crashed) {
            if (!crashed.fatal && counts.handled_signal) {
              record_.history[*counts.handled_signal].fact = crashed;
              return;
            }
            if (!crashed.fatal) counts.handled_signal = record_.history.size();
            Note(rank, crashed);
          },
          [&](const Skipped& skipped) {
            if (!std::exchange(counts.skipped, true)) Note(rank, skipped);
          },
          [&](const BadAccess& access) {
            AddMisuse(rank, IsWarning(access.kind) ? counts.warnings : counts.misuses, access);
          },
          [&](const Misused& misused) {
            AddMisuse(rank, IsWarning(misused.misuse) ? counts.warnings : counts.misuses, misused);
          },
          [&](const GpuMisused& misused) { AddMisuse(rank, counts.misuses, misused); },
          [&]<typename Other>(const Other& other) {
            if constexpr (std::is_constructible_v<Fact, std::in_place_type_t<Other>, Other>) {
              Note(rank, other);
            }
          }},
      event);
}

// Any of them may be the one that the test expects. Past the limit only the message can tell.
bool EventRecorder::KeepsWhole(Counts& counts, const std::string& message) {
  if (!expected_) return false;
  searched_bytes_ += message.size() + 1024;
  if (searched_bytes_ <= kMaxSearchedBytes) return true;
  if (counts.has_late_match) return false;
  counts.has_late_match = expected_->FoundIn(message);
  return counts.has_late_match;
}

void EventRecorder::AddMisuse(int rank, std::size_t& count, Fact fact) {
  // Those that are to be suppressed must leave room for the others. Ranks send each only once.
  if (record_.spec.has_suppressions || KeepsWhole(counts_.at(static_cast<std::size_t>(rank)), "") ||
      count++ < kFirstFailuresKept)
    Note(rank, std::move(fact));
}

void EventRecorder::AddFailure(int rank, Counts& counts, const Failed& failed) {
  std::deque<std::size_t>& last = counts.last_failures;
  if (++counts.failures > kFirstFailuresKept) {
    if (last.size() == kLastFailuresKept) {
      // The oldest of the last ones goes. They keep their places, which grow no more.
      ++counts.left_out;
      for (std::size_t i = 1; i < last.size(); ++i) {
        record_.history[last[i - 1]] = std::move(record_.history[last[i]]);
      }
      record_.history[last.back()] = {rank, failed};
      return;
    }
    last.push_back(record_.history.size());
  }
  Note(rank, failed);
}

void EventRecorder::Trace(int rank, Counts& counts, const Event& event) {
  Timeline& timeline = record_.timeline;
  const auto keep = [&](const auto& kept) { timeline.events.emplace_back(rank, kept); };
  if (const auto* entered = std::get_if<PhaseEntered>(&event)) {
    keep(*entered);
  } else if (const auto* made = std::get_if<CallMade>(&event)) {
    if (traced_calls_++ < kMaxTracedCalls) {
      counts.last_traced_call = made->call.number;
      keep(*made);
    } else {
      ++timeline.calls_left_out;
    }
  } else if (const auto* settled = std::get_if<CallSettled>(&event)) {
    if (settled->refused && settled->number <= counts.last_traced_call) keep(*settled);
  } else if (const auto* completed = std::get_if<CallCompleted>(&event)) {
    if (completed->number <= counts.last_traced_call) keep(*completed);
  } else if (const auto* wait = std::get_if<CallAwaited>(&event)) {
    if (wait->number <= counts.last_traced_call) keep(*wait);
  } else if (const auto* launched = std::get_if<Launched>(&event)) {
    if (traced_launches_++ < kMaxTracedCalls) {
      keep(*launched);
    } else {
      ++timeline.launches_left_out;
    }
  }
}

CaseRecord EventRecorder::TakePart() {
  CaseRecord part = record_;
  std::erase_if(record_.history, [](const Entry& entry) {
    return !std::holds_alternative<PhaseEntered>(entry.fact);
  });
  record_.warnings.clear();
  for (int rank = 0; Counts& counts : counts_) {
    if (counts.left_out > 0) part.history.push_back({rank, FailuresLeftOut{counts.left_out}});
    counts = {};
    for (Fact fact : {Fact(Finished{true}), Fact(Released{}), Fact(Exited{})})
      part.history.push_back({rank, std::move(fact)});
    ++rank;
  }
  return part;
}

CaseRecord EventRecorder::Close() && {
  for (int rank = 0; const Counts& counts : counts_) {
    if (counts.left_out > 0) Note(rank, FailuresLeftOut{counts.left_out});
    ++rank;
  }
  return std::move(record_);
}

}  // namespace ranktest::internal
