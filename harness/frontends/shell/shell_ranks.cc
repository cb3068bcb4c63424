#include "harness/frontends/shell/shell_ranks.h"

#include <array>

#include <nlohmann/json.hpp>

#include "harness/support/os/environment.h"
#include "harness/support/os/process.h"
#include "harness/support/os/program.h"
#include "harness/support/os/socket.h"

namespace ranktest::internal {

using nlohmann::json;

ShellRanks::ShellRanks(const std::filesystem::path& worker, int count,
                       const std::filesystem::path& folder, Print print,
                       const std::atomic<bool>& interrupted)
    : print_(std::move(print)), interrupted_(interrupted) {
  std::vector<std::string> environment = CurrentEnvironment();
  // The others choose or repeat tests.
  std::erase_if(environment, [](const std::string& entry) {
    const std::string name = " " + entry.substr(0, entry.find('=')) + " ";
    return entry.starts_with("GTEST_") ||
           (entry.starts_with("RANKTEST_") &&
            !Contains(" RANKTEST_CHECK RANKTEST_NCCL_RULES RANKTEST_SEED RANKTEST_STORE "
                      "RANKTEST_THREADS RANKTEST_WARNINGS ",
                      name));
  });
  Ends ends = MakeSocketPair();
  pid_ =
      StartProgram({worker,
                    {"--ranktest_world_sizes=" + std::to_string(count), "--ranktest_timeout=480h",
                     "--ranktest_output=all", "--ranktest_state_dir=" + folder.string()},
                    environment,
                    std::filesystem::current_path(),
                    ends.theirs.get(),
                    ends.theirs.get()});
  socket_ = std::move(ends.ours);
}

ShellRanks::~ShellRanks() {
  ShutDown(socket_.get());
  // It must be able to say its last words.
  std::array<char, 4096> buffer{};
  while (WaitReadable(socket_.get(), std::chrono::seconds(10)) &&
         !ReadSome(socket_.get(), buffer).empty()) {
  }
  Reap(pid_, std::chrono::seconds(10));
}

ShellRanks::Reply ShellRanks::Run(const std::filesystem::path& library, const std::string& entry,
                                  const RankSet& ranks) {
  SendAll(socket_.get(),
          json{{"library", library}, {"entry", entry}, {"ranks", ranks}}.dump() + "\n");
  return Await();
}

ShellRanks::Reply ShellRanks::ListCalls() {
  SendAll(socket_.get(), "{}\n");
  return Await();
}

ShellRanks::Reply ShellRanks::Await() {
  std::array<char, 16384> buffer{};
  while (!interrupted_) {
    const std::size_t end = unread_.find('\n');
    if (end == std::string::npos) {
      if (!WaitReadable(socket_.get(), std::chrono::milliseconds(50))) continue;
      const std::string_view bytes = ReadSome(socket_.get(), buffer);
      if (bytes.empty()) return {true, true, "The ranks' supervisor has ended.\n"};
      unread_ += bytes;
      continue;
    }
    const std::string line = unread_.substr(0, end + 1);
    unread_.erase(0, end + 1);
    if (!line.starts_with('{')) {
      print_(line);
      continue;
    }
    const json fields = json::parse(line);
    Reply reply{fields.at("failed"), fields.value("lost", false), fields.at("report")};
    for (const json& rank : fields.value("ends", json::array())) {
      reply.variables[rank.at(0)] = rank.at(1);
      reply.values[rank.at(0)] = rank.at(2);
    }
    return reply;
  }
  return {true, true, "Interrupted.\n"};
}

}  // namespace ranktest::internal
