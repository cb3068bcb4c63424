#include "harness/frontends/python/session.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <iostream>

#include "harness/frontends/python/wording.h"
#include "harness/runner/config/test_options.h"
#include "harness/runner/supervisor/local_case.h"
#include "harness/support/os/environment.h"
#include "harness/support/os/tuning.h"

namespace ranktest::internal::python {
namespace {

Session* the_session = nullptr;

}  // namespace

Session::Session(const Words& words)
    : line_(ReadCommandLine(words)),
      given_(SettingsOf(line_)),
      settings_(given_),
      environment_(CurrentEnvironment()),
      errors_(fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)) {
  the_session = this;
  if (!given_.help && given_.backend != BackendKind::kEmulated)
    throw UsageError("Python's ranks always have emulated GPUs. Leave out --ranktest_backend.");
  // The ranks start pdb themselves.
  if (settings_.debug != DebugMode::kWait) settings_.debug = DebugMode::kOff;
  settings_.launch = LaunchKind::kFork;
}

void Session::OfferGpus(int count) {
  local_spec_ = SpecOfLocalCase(settings_, std::nullopt);
  local_spec_.gpus_per_rank = count;
  LocalCase::SuppressWith(settings_.suppressions);
  LocalCase::Offer({[] {
                      Assignment local;
                      local.spec = the_session->local_spec_;
                      local.surroundings.environment = the_session->environment_;
                      return local;
                    },
                    [](CaseRecord& part) {
                      part.spec.file = the_session->local_spec_.file;
                      part.spec.line = the_session->local_spec_.line;
                      part.reword = InPythonsWords;
                    },
                    [] {
                      // pytest will not come to show what it has captured.
                      if (the_session->line_.program.empty())
                        dup2(the_session->errors_.get(), STDOUT_FILENO);
                      return ", at " + the_session->local_spec_.name;
                    }});
}

void Session::SetPlace(const std::string& name, const std::string& file, int line) {
  local_spec_.name = name;
  local_spec_.file = file;
  local_spec_.line = line;
}

std::optional<CaseReport> Session::EndPart(bool ends_test) {
  LocalCase* const local = LocalCase::Find();
  return local != nullptr ? local->EndPart(ends_test) : std::nullopt;
}

std::vector<CaseSpec> Session::CasesOfScript(const std::string& name, const Options& own) const {
  CommandLine line = line_;
  line.options = own;
  for (const detail::Option& option : line_.options.list()) {
    if (std::ranges::count(own.list(), option.name, &detail::Option::name) == 0)
      line.options = {line.options, Options(option)};
  }
  return CasesOf(line, settings_, name);
}

std::vector<CaseSpec> Session::CasesOfTest(const Options& options) const {
  TestOptions read = ReadOptions(settings_, NoGroup(), options);
  std::vector<CaseSpec> cases;
  for (const int size : read.world_sizes) {
    read.spec.world_size = size;
    cases.push_back(read.spec);
  }
  return cases;
}

void Session::SetCommand(const Words& command) {
  command_ = command;
  command_.insert(command_.end(), line_.kept.begin(), line_.kept.end());
}

Run& Session::AddRun(const Words& interpreter) {
  const bool starts_afresh = given_.launch == LaunchKind::kSpawn || !given_.wrapper.empty();
  if (starts_afresh && interpreter.empty()) {
    throw UsageError(
        "--ranktest_launch=spawn and --ranktest_wrapper work only for a script with -n. Here ranks "
        "are forked.");
  }
  Surroundings surroundings;
  surroundings.arguments = command_;
  surroundings.environment = CurrentEnvironment();
  surroundings.start_dir = std::filesystem::current_path();
  surroundings.program = line_.program;
  surroundings.is_interpreter = !starts_afresh;
  if (starts_afresh) surroundings.interpreter = interpreter;
  if (!interpreter.empty()) surroundings.input = input_.emplace(true).descriptor();
  const FrontEnd front_end{[this](const CaseSpec& spec, Words& arguments) {
                             arguments = command_;
                             if (!spec.filter.empty()) arguments.push_back(spec.filter);
                           },
                           "Choose one test, or the number of ranks with -n.",
                           [this](CaseRecord& record) {
                             record.reword = InPythonsWords;
                             if (input_) input_->Rewind();
                           },
                           {}};
  return runs_.emplace_back(settings_, std::move(surroundings), front_end, [&] {
    return line_.program.empty() ? CasesOfTest({}) : CasesOfScript("", {});
  });
}

Descriptor Session::StartForkServer(Run& run, bool forks_often) {
  Descriptor channel = run.StartForkServer([&] {
    if (input_) input_->LeaveToSupervisor();
    if (forks_often) FillHolesOfHeap();
    return forks_often;
  });
  if (!channel && input_) input_->StartForwarding();
  return channel;
}

void Session::Show(const CaseSpec& spec, const CaseReport& report) {
  if (results_) results_->Add(spec, report);
}

void Session::End(bool failed) {
  if (runs_.empty()) return;
  // Without a command, pytest has not come to its tests.
  if (settings_.suppressions && !command_.empty())
    std::cout << DescribeUnused(*settings_.suppressions);
  for (Run& run : runs_) run.End(failed, /*with_summary=*/false);
  runs_.clear();
}

}  // namespace ranktest::internal::python
