#include "harness/runner/report/trace.h"

#include <algorithm>
#include <map>
#include <tuple>

#include <nlohmann/json.hpp>

#include "harness/runner/report/call_table.h"
#include "harness/runner/report/printable.h"
#include "harness/runner/report/stack_list.h"

namespace ranktest::internal {
namespace {

using nlohmann::json;

class TraceWriter {
 public:
  TraceWriter(const CaseRecord& record, const Places& places, std::ostream& out)
      : record_(record), places_(places), out_(out), origin_us_(record.timeline.end_us) {
    for (const auto& [rank, event] : record.timeline.events) {
      if (const auto* entered = std::get_if<PhaseEntered>(&event))
        origin_us_ = std::min(origin_us_, entered->time_us);
    }
  }

  void Write() {
    const json about{{"case", Printable(record_.spec.name)},
                     {"calls_left_out", record_.timeline.calls_left_out},
                     {"launches_left_out", record_.timeline.launches_left_out}};
    out_ << R"({"otherData":)" << about << R"(,"traceEvents":[)";
    for (int rank = 0; rank < record_.spec.world_size; ++rank) {
      Emit(rank, {{"ph", "M"}, {"name", "process_name"}, {"args", {{"name", NameRanks({rank})}}}});
      Emit(rank, {{"ph", "M"}, {"name", "process_sort_index"}, {"args", {{"sort_index", rank}}}});
      Emit(rank, {{"ph", "M"}, {"name", "thread_name"}, {"args", {{"name", "test"}}}});
    }
    for (const auto& [rank, event] : record_.timeline.events) Take(rank, event);

    const std::int64_t end = record_.timeline.end_us;
    for (const auto& [rank, entered] : phases_) EmitPhase(rank, entered, end);
    for (const auto& [key, call] : calls_) EmitCall(key.first, *call, end, "unfinished");
    for (const auto& [rank, number, begin] : waits_)
      EmitWait(rank, {number, begin, end}, "unfinished");
    out_ << "\n]}\n";
  }

 private:
  void Take(int rank, const TracedEvent& event) {
    if (const auto* entered = std::get_if<PhaseEntered>(&event)) {
      if (phases_.contains(rank)) EmitPhase(rank, phases_[rank], entered->time_us);
      phases_[rank] = *entered;
    } else if (const auto* launched = std::get_if<Launched>(&event)) {
      EmitLaunch(rank, *launched);
    } else if (const auto* made = std::get_if<CallMade>(&event)) {
      calls_[{rank, made->call.number}] = &made->call;
    } else if (const auto* completed = std::get_if<CallCompleted>(&event)) {
      if (const auto call = calls_.extract({rank, completed->number})) {
        EmitCall(rank, *call.mapped(), completed->time_us, "completed");
      }
    } else if (const auto* settled = std::get_if<CallSettled>(&event)) {
      if (const auto call = calls_.extract({rank, settled->number})) {
        EmitCall(rank, *call.mapped(), call.mapped()->time_us, "refused");
      }
    } else if (const auto* wait = std::get_if<CallAwaited>(&event);
               wait != nullptr && wait->end_us == 0) {
      waits_.insert({rank, wait->number, wait->begin_us});
    } else if (wait != nullptr) {
      waits_.erase({rank, wait->number, wait->begin_us});
      EmitWait(rank, *wait, "completed");
    }
  }

  void EmitPhase(int rank, const PhaseEntered& entered, std::int64_t end_us) {
    Emit(rank, {{"ph", "X"},
                {"cat", "phase"},
                {"name", DescribePhase(entered.phase)},
                {"ts", entered.time_us - origin_us_},
                {"dur", end_us - entered.time_us}});
  }

  void EmitLaunch(int rank, const Launched& launched) {
    const int next = record_.spec.world_size + 1 + static_cast<int>(tracks_.size());
    const auto [track, is_new] = tracks_.try_emplace({rank, launched.stream}, next);
    if (is_new) {
      Emit(rank, {{"ph", "M"},
                  {"name", "thread_name"},
                  {"tid", next},
                  {"args", {{"name", Printable(launched.stream_name)}}}});
    }
    Emit(rank, {{"ph", "X"},
                {"cat", "gpu"},
                {"name", Printable(launched.op)},
                {"tid", track->second},
                {"ts", launched.begin_us - origin_us_},
                {"dur", launched.end_us - launched.begin_us},
                {"args", {{"at", Printable(places_.OfSite(rank, launched.site).label)}}}});
  }

  void EmitCall(int rank, const Call& call, std::int64_t end_us, const char* state) {
    EmitSpan(rank, "call", std::string(CallName(call)), call.time_us, end_us,
             {{"number", call.number},
              {"call", DescribeCall(call)},
              {"at", Printable(places_.OfSite(rank, call.site).label)},
              {"state", state}});
  }

  void EmitWait(int rank, const CallAwaited& wait, const char* state) {
    EmitSpan(rank, "wait", "wait", wait.begin_us, wait.end_us,
             {{"number", wait.number}, {"state", state}});
  }

  // Calls and waits may overlap without nesting, which only asynchronous events can show.
  void EmitSpan(int rank, const char* category, const std::string& name, std::int64_t begin_us,
                std::int64_t end_us, const json& arguments) {
    const json id{{"local", std::to_string(++spans_)}};
    Emit(rank, {{"ph", "b"},
                {"cat", category},
                {"name", name},
                {"id2", id},
                {"ts", begin_us - origin_us_},
                {"args", arguments}});
    Emit(
        rank,
        {{"ph", "e"}, {"cat", category}, {"name", name}, {"id2", id}, {"ts", end_us - origin_us_}});
  }

  void Emit(int rank, json event) {
    // Perfetto takes process and thread 0 for the kernel's.
    event["pid"] = rank + 1;
    event.emplace("tid", rank + 1);
    out_ << (std::exchange(first_, false) ? "\n" : ",\n") << event;
  }

  const CaseRecord& record_;
  const Places& places_;
  std::ostream& out_;
  std::int64_t origin_us_;
  bool first_ = true;
  std::uint64_t spans_ = 0;
  std::map<int, PhaseEntered> phases_;
  std::map<std::pair<int, int>, int> tracks_;  // By rank and stream.
  std::map<std::pair<int, std::uint64_t>, const Call*> calls_;
  std::set<std::tuple<int, std::uint64_t, std::int64_t>> waits_;
};

}  // namespace

void WriteTrace(const CaseRecord& record, const Places& places, std::ostream& out) {
  TraceWriter(record, places, out).Write();
}

}  // namespace ranktest::internal
