#include "tests/tools/subject.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <thread>

#include <nlohmann/json.hpp>

#include "harness/support/base/text.h"
#include "harness/support/os/environment.h"
#include "harness/support/os/process.h"
#include "harness/support/os/program.h"

namespace outside {
namespace {

using namespace std::chrono_literals;
namespace internal = ranktest::internal;

std::map<std::string, Case> ReadCases(const std::filesystem::path& file) {
  std::map<std::string, Case> cases;
  if (!std::filesystem::exists(file)) return cases;
  const auto report = nlohmann::json::parse(Contents(file));
  for (const auto& suite : report.at("testsuites")) {
    for (const auto& test : suite.at("testsuite")) {
      if (test.value("status", "") != "RUN" || test.value("name", "").empty()) continue;
      Case& entry = cases[suite.value("name", "") + "." + test.value("name", "")];
      entry.skipped = test.value("result", "") == "SKIPPED";
      entry.cause = test.value("ranktest_cause", "");
      entry.ranks = test.value("ranktest_ranks", "");
      entry.seconds = std::stod(test.value("time", "0"));
      for (const auto& failure : test.value("failures", nlohmann::json::array())) {
        entry.failures.push_back(failure.at("failure"));
      }
      entry.text = internal::Join(entry.failures, "\n");
      for (const auto& [key, value] : test.items()) {
        if (value.is_string()) entry.properties[key] = value;
      }
    }
  }
  return cases;
}

// We read and type at ours.
internal::Ends MakeTerminal() {
  internal::Descriptor ours =
      internal::Own(posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC), "open a terminal");
  unlockpt(ours.get());
  internal::Descriptor theirs =
      internal::Own(open(ptsname(ours.get()), O_RDWR | O_NOCTTY | O_CLOEXEC), "open a terminal");
  return {std::move(ours), std::move(theirs)};
}

// Orphans become our children, so there are none left once we have no child.
bool AwaitNoChildren(std::chrono::milliseconds patience) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  for (pid_t pid = 0; (pid = waitpid(-1, nullptr, WNOHANG)) >= 0;) {
    if (pid > 0) continue;
    if (std::chrono::steady_clock::now() >= deadline) return false;
    std::this_thread::sleep_for(1ms);
  }
  return true;
}

}  // namespace

const Case& Result::only() const {
  if (cases.size() != 1)
    throw std::runtime_error(std::to_string(cases.size()) + " cases ran:\n" + output);
  return cases.begin()->second;
}

const Case& Result::operator[](const std::string& name) const {
  if (!cases.contains(name)) throw std::runtime_error(name + " did not run:\n" + output);
  return cases.at(name);
}

Process::Process(const Words& command, const Words& variables, Streams streams) {
  internal::AdoptOrphans();
  std::filesystem::create_directory(tmpdir());
  std::map<std::string, std::string> by_name;
  const auto set = [&](const std::string& entry) {
    by_name[entry.substr(0, entry.find('='))] = entry;
  };
  for (const std::string& entry : internal::CurrentEnvironment()) {
    const auto has = [&](const char* prefix) { return entry.starts_with(prefix); };
    if (!has("RANKTEST_") && !has("GTEST_") && !has("CTEST_") && !has("GITHUB_") &&
        !internal::Contains(entry, "_NUM_THREADS="))
      set(entry);
  }
  set("TMPDIR=" + tmpdir().string());
  // Its tests may run side by side, and would all write the one file.
  if (!command[0].ends_with("/ctest"))
    set("GTEST_OUTPUT=json:" + (scratch_.path() / "report.json").string());
  for (const std::string& entry : variables) set(entry);
  Words environment;
  for (const auto& [name, entry] : by_name) environment.push_back(entry);

  const bool on_terminal = streams == Streams::kTerminal;
  internal::Ends pipe = on_terminal ? MakeTerminal() : internal::MakePipe();
  const internal::Descriptor null =
      internal::Own(open("/dev/null", O_RDONLY | O_CLOEXEC), "open /dev/null");
  Words words = command;
  if (on_terminal) words.insert(words.begin(), {"setsid", "--ctty"});
  const std::string program =
      words[0].starts_with('/') ? words[0] : internal::FindProgram(words[0]);
  pid_ = internal::StartProgram({program,
                                 {words.begin() + 1, words.end()},
                                 environment,
                                 scratch_.path(),
                                 on_terminal ? pipe.theirs.get() : null.get(),
                                 pipe.theirs.get()});
  output_ = std::move(pipe.ours);
}

Process::~Process() {
  if (pid_ != 0) internal::KillDescendants();
}

bool Process::ReadMore() {
  if (!internal::WaitReadable(output_.get(), 400s))
    throw std::runtime_error("it hangs, after:\n" + result_.output);
  std::array<char, 16384> buffer{};
  const std::string_view bytes = internal::ReadSome(output_.get(), buffer);
  result_.output += bytes;
  return !bytes.empty();
}

const std::string& Process::AwaitOutput(const std::string& text, int count) {
  while (Occurrences(result_.output, text) < count) {
    if (!ReadMore())
      throw std::runtime_error("it never printed '" + text + "':\n" + result_.output);
  }
  return result_.output;
}

void Process::AwaitEndOfOutput() {
  while (ReadMore()) {
  }
}

void Process::Type(const std::string& keys) {
  if (write(output_.get(), keys.data(), keys.size()) != std::ssize(keys))
    internal::ThrowErrno("type");
}

void Process::AwaitExit() {
  if (pid_ == 0) return;
  AwaitEndOfOutput();
  int status = 0;
  rusage usage{};
  wait4(std::exchange(pid_, 0), &status, 0, &usage);
  result_.peak_kib = usage.ru_maxrss;
  (WIFEXITED(status) ? result_.status : result_.signal) =
      WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status);
}

Result Process::Finish() {
  AwaitExit();
  // A supervisor that is killed cannot wait for the others itself.
  if (!AwaitNoChildren(result_.signal != 0 || result_.status > 1 ? 20s : 2s)) {
    ADD_FAILURE() << "processes were left behind:\n" << result_.output;
    internal::KillDescendants();
  }
  for (const auto& file : std::filesystem::directory_iterator(tmpdir())) {
    if (file.path().filename().string().starts_with("ranktest"))
      ADD_FAILURE() << file.path() << " was left behind";
  }
  result_.cases = ReadCases(scratch_.path() / "report.json");
  return std::move(result_);
}

Result Execute(const Words& command, const Words& variables) {
  return Process(command, variables).Finish();
}

Words EachLauncher::Command(const std::string& program, const std::string& filter,
                            const Words& flags) {
  // The scale gives a late rank the time to be heard, however busy the machine is.
  Words command{program, "--gtest_filter=" + filter, "--ranktest_launch=" + GetParam(),
                "--ranktest_timeout_scale=3"};
  command.insert(command.end(), flags.begin(), flags.end());
  return command;
}

Result EachLauncher::RunCases(const std::string& program, const std::string& filter,
                              const Words& flags, const Words& variables) {
  return Execute(Command(program, filter, flags), variables);
}

Result EachLauncher::ExpectPassed(const std::string& program, const std::string& filter,
                                  std::size_t count, const Words& flags) {
  const std::size_t shards = GetParam() == "fork" ? 1 : 8;
  Result result = RunCases(program, filter, flags,
                           {"GTEST_TOTAL_SHARDS=" + std::to_string(shards), "GTEST_SHARD_INDEX=0"});
  ExpectAllPassed(result, (count + shards - 1) / shards);
  return result;
}

void ExpectFailure(const Case& failed, const std::string& cause, const std::string& ranks) {
  EXPECT_FALSE(failed.failures.empty());
  EXPECT_EQ(failed.cause, cause) << failed.text;
  EXPECT_EQ(failed.ranks, ranks) << failed.text;
  EXPECT_LT(failed.seconds, 40) << failed.text;
}

void ExpectInOrder(const std::string& text, const Words& parts) {
  std::size_t position = 0;
  for (const std::string& part : parts) {
    position = text.find(part, position);
    ASSERT_NE(position, std::string::npos) << "'" << part << "' is missing or out of order in:\n"
                                           << text;
    position += part.size();
  }
}

void ExpectAllPassed(const Result& result, std::size_t count) {
  EXPECT_EQ(result.status, 0) << result.output;
  EXPECT_EQ(result.cases.size(), count) << result.output;
  for (const auto& [name, entry] : result.cases) EXPECT_TRUE(entry.passed()) << name;
}

VerdictByCase VerdictsOf(const Result& result) {
  if (result.cases.empty()) throw std::runtime_error("no case ran:\n" + result.output);
  VerdictByCase verdicts;
  for (const auto& [name, entry] : result.cases) {
    const std::string unfailed = entry.skipped ? "skipped" : "passed";
    verdicts[name] = entry.failures.empty() ? unfailed : entry.cause + " " + entry.ranks;
  }
  return verdicts;
}

int Occurrences(const std::string& text, const std::string& part) {
  int count = 0;
  for (std::size_t at = text.find(part); at != std::string::npos;
       at = text.find(part, at + part.size()))
    ++count;
  return count;
}

std::string Contents(const std::filesystem::path& file) {
  const auto text = internal::ReadFile(file);
  if (!text) throw std::runtime_error("cannot read " + file.string());
  return *text;
}

std::string Marked(const std::string& file_name, const std::string& mark) {
  int number = 0;
  for (const std::string& line :
       internal::Split(Contents(SOURCE_DIR "/tests/subjects/" + file_name), '\n')) {
    ++number;
    if (line.ends_with("// <" + mark + ">"))
      return file_name.substr(file_name.rfind('/') + 1) + ":" + std::to_string(number);
  }
  throw std::runtime_error(file_name + " has no mark " + mark);
}

}  // namespace outside
