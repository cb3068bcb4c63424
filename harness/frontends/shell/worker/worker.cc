// The program whose one case runs the shell's cells. The shell starts it, and talks to its
// supervisor through cell_server.h.

#include <dlfcn.h>
#include <unistd.h>

#include <map>
#include <thread>

#include <gmock/gmock.h>
#include <nlohmann/json.hpp>
#include <ranktest/ranktest.h>

#include "harness/frontends/gtest/front_end.h"
#include "harness/frontends/shell/worker/cell_server.h"
#include "harness/runner/rank/context.h"
#include "harness/runner/report/printable.h"
#include "harness/support/base/limits.h"
#include "harness/support/base/text.h"
#include "harness/support/os/descriptor.h"
#include "harness/support/os/process.h"
#include "harness/support/stacks/throws.h"

namespace ranktest {
namespace {

using internal::RankContext;

// Of the current cell.
struct Result {
  int variables = 0;  // How many it has constructed.
  std::string value;  // Of its last expression, if it has one.
} result;

std::map<int, const volatile void*>& Variables() {
  static auto* const variables = new std::map<int, const volatile void*>;
  return *variables;
}

void ReportException(RankContext& rank, const std::string& what) {
  rank.Report(internal::Failed{"", 0, "Uncaught exception: " + internal::WithoutTorchFrames(what),
                               true, 0, internal::StackOfThrow(std::current_exception())});
}

void RunOne(RankContext& rank, const std::string& path, const std::string& entry) try {
  // Globally, so that all cells share the static variables of a function.
  void* const library = dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL);
  if (library == nullptr) {
    rank.Report(internal::Failed{"", 0, std::string("Cannot load it: ") + dlerror(), true});
  } else if (!entry.empty()) {
    reinterpret_cast<void (*)()>(dlsym(library, entry.c_str()))();
  }
} catch (const std::exception& error) {
  ReportException(rank, error.what());
} catch (...) {
  ReportException(rank, "(not a std::exception)");
}

DIST_TEST(Shell, Cells) {
  RankContext& rank = internal::ThisRank();
  while (true) {
    // Output takes another way than events, and must come before the cell's end.
    internal::FlushStreams();
    while (internal::BytesWaiting(STDOUT_FILENO) > 0)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    const Result ended = std::exchange(result, {});
    rank.uplink().Send(internal::PartEnded{
        nlohmann::json{ended.variables, internal::Printable(ended.value)}.dump()});
    const auto cell = nlohmann::json::parse(rank.AwaitPart().request);
    // With no library, the rank ends its case as a test does.
    const std::string library = cell.at("library");
    if (library.empty()) return;
    RunOne(rank, library, cell.at("entry"));
  }
}

}  // namespace

// NOLINTBEGIN(misc-use-internal-linkage): <ranktest/detail/cell.h> declares them for the cells.
namespace detail {

void KeepVariable(int number, const volatile void* address) {
  Variables()[number] = address;
  ++result.variables;
}

void* KeptVariable(int number) { return const_cast<void*>(Variables()[number]); }

void SetCellValue(std::string text) {  // NOLINT(performance-unnecessary-value-param)
  result.value = internal::CutMiddle(text, internal::kMaxMessageBytes);
}

}  // namespace detail
// NOLINTEND(misc-use-internal-linkage)
}  // namespace ranktest

int main(int argc, char** argv) {
  // Ctrl-C at the prompt is no concern of the ranks.
  ranktest::internal::LeaveProcessGroup();
  ranktest::internal::GoogleTestFrontEnd().serve_parts = ranktest::internal::ServeCells;
  testing::InitGoogleTest(&argc, argv);
  // The variables of cells are never destroyed.
  GMOCK_FLAG_SET(catch_leaked_mocks, false);
  testing::TestEventListeners& listeners = testing::UnitTest::GetInstance()->listeners();
  delete listeners.Release(listeners.default_result_printer());
  return RUN_ALL_TESTS();
}
