#include "harness/frontends/shell/worker/cell_server.h"

#include <unistd.h>

#include <array>
#include <iostream>

#include <nlohmann/json.hpp>

#include "harness/runner/report/call_table.h"
#include "harness/runner/report/printable.h"
#include "harness/support/os/descriptor.h"
#include "harness/support/stacks/symbol_table.h"

namespace ranktest::internal {
namespace {

using nlohmann::json;

json ReplyFor(const CaseReport& report) {
  return {{"failed", report.outcome == Outcome::kFailed},
          {"report", report.notes + AsPrinted(report.parts)}};
}

void Reply(const json& reply) { std::cout << reply.dump() + "\n" << std::flush; }

class CellServer {
 public:
  CellServer(Scheduler& scheduler, const std::function<CaseReport(CaseRecord)>& make_report)
      : scheduler_(scheduler), make_report_(make_report) {}

  void Step() {
    for (const CaseRecord& suspect : scheduler_.TakeSuspicions())
      std::cout << ReportSuspicion(suspect, NameStacks(StacksOfSites(suspect))) << std::flush;
    if (std::optional<PartNews> news = scheduler_.TakePartNews()) EndCell(std::move(*news));
    if (has_left_ || !WaitReadable(STDIN_FILENO, std::chrono::milliseconds(is_running_ ? 5 : 100)))
      return;
    std::array<char, 4096> buffer{};
    const std::string_view bytes = ReadSome(STDIN_FILENO, buffer);
    has_left_ = bytes.empty();
    if (has_left_) scheduler_.Cancel();
    request_ += bytes;
    if (request_.ends_with('\n')) Obey(json::parse(std::exchange(request_, "")));
  }

 private:
  void Obey(const json& request) {
    if (request.contains("library")) {
      is_running_ = true;
      scheduler_.BeginPart({request.dump()}, request.at("ranks"));
      return;
    }
    const SymbolTable symbols = NameStacks(StacksOfSites(last_));
    Reply({{"failed", false},
           {"report", Printable(ShowCallTable(last_.last_calls, {}, Places(last_, symbols)))}});
  }

  void EndCell(PartNews news) {
    is_running_ = false;
    last_ = std::move(news.record);
    json reply = ReplyFor(make_report_(last_));
    for (const auto& [rank, end] : news.ends) {
      const json answer = json::parse(end.answer);
      reply["ends"].push_back({rank, answer.at(0), answer.at(1)});
    }
    Reply(reply);
  }

  Scheduler& scheduler_;
  const std::function<CaseReport(CaseRecord)>& make_report_;
  CaseRecord last_;
  std::string request_;
  bool is_running_ = true;
  bool has_left_ = false;
};

}  // namespace

CaseReport ServeCells(Scheduler& scheduler, std::future<CaseRecord> ticket,
                      const std::function<CaseReport(CaseRecord)>& make_report) {
  CellServer server(scheduler, make_report);
  CaseReport report = make_report(
      scheduler.Collect(std::move(ticket), [&] { server.Step(); }, std::chrono::milliseconds(1)));
  json reply = ReplyFor(report);
  reply["lost"] = true;
  Reply(reply);
  return report;
}

}  // namespace ranktest::internal
