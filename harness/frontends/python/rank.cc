#include "harness/frontends/python/rank.h"

#include <fcntl.h>
#include <pybind11/stl.h>
#include <unistd.h>

#include <set>

#include <ranktest/context.h>
#include <ranktest/detail/value_writer.h>

#include "harness/runner/launch/program_link.h"
#include "harness/runner/rank/exit_reporting.h"
#include "harness/runner/rank/life.h"
#include "harness/support/base/limits.h"
#include "harness/support/os/environment.h"
#include "harness/support/stacks/script_frames.h"

namespace ranktest::internal::python {
namespace {

namespace py = pybind11;

RankLife* life = nullptr;

// False unless a rank parent has started this process, as under launch=spawn.
bool ClaimRank() {
  const std::optional<ProgramLink> link = ProgramLink::Find();
  if (!link || !link->IsOpen() || !link->Claim()) return false;
  BecomeRank(Descriptor(link->channel), LaunchKind::kSpawn);
  return true;
}

void JoinOthers() {
  life->Join();
  life->context().EnterPhase(life->context().spec().is_program ? Phase::kProgram : Phase::kBody);
}

// After a foreseen one the rank leaves as by a skip, so its peers have time for their own failures.
void Fail(const std::string& file, int line, const std::string& message,
          const std::string& traceback, bool is_foreseen) {
  life->context().Report(Failed{.file = file,
                                .line = line,
                                .message = WithoutTorchFrames(message),
                                .fatal = !is_foreseen,
                                .traceback = traceback});
  if (is_foreseen) life->context().Report(Skipped{file, line, ""});
}

// A frame is a function, a file and a line.
void FailByExit(int status, const std::vector<std::tuple<std::string, std::string, int>>& frames) {
  RawStack stack;
  for (const auto& [function, file, line] : frames)
    AppendScriptFrame({function, file, line}, stack.max_size(), stack);
  life->context().uplink().Send(
      ExitCalled{stack, status, "exited with status " + std::to_string(status)});
}

// The objects from before the fork are frozen, and stay. nanobind, which Triton uses, would list
// them as leaks from one of the C functions that come last.
void Finalize() {
  const Descriptor errors(fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
  Py_AtExit([] { dup2(Descriptor(open("/dev/null", O_WRONLY | O_CLOEXEC)).get(), STDERR_FILENO); });
  Py_FinalizeEx();
  dup2(errors.get(), STDERR_FILENO);
}

// With `finalizes`, the interpreter then ends as it would by itself.
[[noreturn]] void FinishRank(bool finalizes) {
  PyThreadState* const own = PyEval_SaveThread();
  life->FinishProgram([&] {
    if (!finalizes) return;
    PyEval_RestoreThread(own);
    Finalize();
  });
  ExitQuickly(EXIT_SUCCESS);
}

void MeetAtBarrier(const std::string& file, int line) {
  // A site is known by the address of its file's name.
  static auto& files = *new std::set<std::string>;
  const detail::Here here(files.insert(file).first->c_str(), line);
  const py::gil_scoped_release no_gil;
  Barrier(here);
}

// A path within the value, the name of its type, its shape, its elements' kind and size, and those.
using Array = std::tuple<std::string, std::string, std::vector<std::int64_t>, detail::ElementKind,
                         int, std::string>;

void ShareValue(const std::string& file, int line, const std::string& expression,
                const std::vector<Array>& arrays) {
  detail::ValueWriter writer(file.c_str(), line, expression.c_str());
  for (const Array& array : arrays) {
    const auto& [path, dtype, shape, kind, size, bytes] = array;
    writer.AddArray(path, dtype, shape, {kind, size}, bytes.size(),
                    [&array](std::int64_t first, std::int64_t count) {
                      const int each = std::get<int>(array);
                      return std::get<5>(array).substr(static_cast<std::size_t>(first * each),
                                                       static_cast<std::size_t>(count * each));
                    });
  }
}

}  // namespace

void BecomeRank(Descriptor channel, LaunchKind launch) {
  life = new RankLife(std::move(channel), launch);
  const Assignment& mine = life->context().assignment();
  if (launch == LaunchKind::kFork && mine.rank == 0 && mine.surroundings.input >= 0)
    dup2(mine.surroundings.input, STDIN_FILENO);
}

void BindRank(py::module_& module) {
  using NoGil = py::call_guard<py::gil_scoped_release>;
  module.def("claim_rank", ClaimRank);
  module.def("own_case", [] { return life->context().spec(); });
  module.def("environment", [] {
    py::list entries;
    for (const std::string& entry : CurrentEnvironment()) entries.append(py::bytes(entry));
    return entries;
  });
  module.def("join", JoinOthers, NoGil());
  module.def("tell_of_imports", [](bool have_begun) {
    life->context().EnterPhase(have_begun ? Phase::kSuiteSetUp : Phase::kBody);
  });
  module.def("finish", FinishRank);

  module.def("fail", Fail);
  module.def("fail_by_exit", FailByExit);
  module.def("skip", [](const std::string& file, int line, const std::string& reason) {
    life->context().Report(Skipped{file, line, reason});
  });
  module.def("record", [](const std::string& key, const std::string& value) {
    life->context().uplink().Send(PropertyRecorded{key, CutMiddle(value, kMaxMessageBytes)});
  });
  module.def("tell_of_prompt", [](bool is_open) { ThisRank().uplink().Send(AtPrompt{is_open}); });
  module.def("exempt_thread", [](int id) { ThisRank().calls().waits().ExemptThread(id); });

  module.def("rank", Rank);
  module.def("world_size", WorldSize);
  module.def("stage", Stage);
  module.def("shared_dir", [] { return py::bytes(SharedDir().string()); });
  module.def("scratch_dir", [] { return py::bytes(life->context().assignment().folder); });
  module.def("barrier", MeetAtBarrier);
  py::enum_<detail::ElementKind>(module, "Kind")
      .value("SIGNED", detail::ElementKind::kSigned)
      .value("UNSIGNED", detail::ElementKind::kUnsigned)
      .value("FLOAT", detail::ElementKind::kFloat)
      .value("COMPLEX", detail::ElementKind::kComplex)
      .value("TEXT", detail::ElementKind::kText);
  module.def("share", ShareValue, NoGil());
}

}  // namespace ranktest::internal::python
