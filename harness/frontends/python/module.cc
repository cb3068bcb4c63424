// The module ranktest._core: all that the package needs of the runner, and nothing of libtorch.

#include <pybind11/chrono.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <unistd.h>

#include <set>

#include "harness/frontends/python/addresses.h"
#include "harness/frontends/python/frames.h"
#include "harness/frontends/python/hashes.h"
#include "harness/frontends/python/rank.h"
#include "harness/frontends/python/session.h"
#include "harness/frontends/python/set_order.h"
#include "harness/runner/launch/role.h"
#include "harness/runner/report/printable.h"
#include "harness/support/base/text.h"
#include "harness/support/os/openmp.h"
#include "harness/support/os/socket.h"

namespace ranktest::internal::python {
namespace {

namespace py = pybind11;
using NoGil = py::call_guard<py::gil_scoped_release>;

// As detail::Option, with the duration in seconds.
using GivenOption = std::tuple<std::string, std::vector<std::int64_t>, Words, double>;

Options OptionsFrom(const std::vector<GivenOption>& given) {
  static auto& names = *new std::set<std::string>;
  Options options;
  for (const auto& [name, numbers, words, seconds] : given) {
    options = {options, Options({*names.insert(name).first, numbers, words,
                                 std::chrono::duration<double>(seconds)})};
  }
  return options;
}

// Like fork(), it returns more than once: a run here, and null on each rank of that run's cases.
// The processes between run no Python, so to the interpreter their forks are one.
Run* StartRun(Session& session, const Words& interpreter, bool forks_often) {
  Run& run = session.AddRun(interpreter);
  Descriptor channel;
  PyOS_BeforeFork();
  try {
    channel = session.StartForkServer(run, forks_often);
  } catch (...) {
    PyOS_AfterFork_Parent();
    throw;
  }
  if (!channel) {
    PyOS_AfterFork_Parent();
    return &run;
  }
  SetRankApart();
  PyOS_AfterFork_Child();
  BecomeRank(std::move(channel), LaunchKind::kFork);
  return nullptr;
}

// As ServeForks(), and so it returns only in the forks.
int ServePythonForks(int requests) {
  PyOS_BeforeFork();
  Descriptor channel = ServeForks(Descriptor(requests));
  SetRankApart();
  PyOS_AfterFork_Child();
  return channel.Release();
}

// Those that the rank would have, beside the variables of the run.
Variables VariablesOf(const CaseSpec& spec, int rank) {
  Assignment assignment;
  assignment.spec = spec;
  assignment.rank = rank;
  assignment.placement = PlaceOnThisMachine(spec, rank);
  return ByName(RankEnvironment(assignment));
}

// The first number of each option of the command line.
std::map<std::string_view, std::int64_t> NumbersGiven(const Session& session) {
  std::map<std::string_view, std::int64_t> numbers;
  for (const detail::Option& option : session.line().options.list()) {
    if (!option.numbers.empty()) numbers[option.name] = option.numbers.front();
  }
  return numbers;
}

// For one that has ended the code outside ranks.
CaseReport ReportOfException(const std::string& file, int line, const std::string& text) {
  return {.parts = {{Printable(file), line, Printable(std::string(Trim(text)))}},
          .cause = Cause::kAssertion,
          .properties = {{"ranktest_cause", std::string(CauseName(Cause::kAssertion))}}};
}

void BindCases(py::module_& module) {
  py::class_<CaseSpec>(module, "Case")
      .def_readwrite("name", &CaseSpec::name)
      .def_readwrite("filter", &CaseSpec::filter)
      .def_readwrite("parameter", &CaseSpec::parameter)
      .def_readwrite("file", &CaseSpec::file)
      .def_readwrite("line", &CaseSpec::line)
      .def_readonly("world_size", &CaseSpec::world_size)
      .def_readonly("stages", &CaseSpec::stages)
      .def_readonly("nodes", &CaseSpec::nodes)
      .def_readwrite("gpus", &CaseSpec::gpus_per_rank)
      .def_readonly("seed", &CaseSpec::seed)
      .def_readwrite("timeout", &CaseSpec::timeout)
      .def_property_readonly("most_runs", MostRuns)
      .def("variables_of", VariablesOf)
      .def_property_readonly("label", SizeLabel);
  py::class_<CaseReport>(module, "Report")
      .def(py::init([] { return CaseReport{.outcome = Outcome::kPassed}; }))
      .def(py::init(&ReportOfException))
      .def_property_readonly("failed",
                             [](const CaseReport& r) { return r.outcome == Outcome::kFailed; })
      .def_property_readonly("skipped",
                             [](const CaseReport& r) { return r.outcome == Outcome::kSkipped; })
      .def_property_readonly("causes",
                             [](const CaseReport& r) {
                               std::set<std::string_view> names{CauseName(r.cause)};
                               for (const Cause cause : r.causes) names.insert(CauseName(cause));
                               return names;
                             })
      .def_property_readonly("text", [](const CaseReport& r) { return AsPrinted(r.parts); })
      .def_property_readonly("message", [](const CaseReport& r) { return r.parts.at(0).message; })
      .def_readwrite("duration", &CaseReport::duration)
      .def_readonly("culprits", &CaseReport::culprits)
      .def_readonly("notes", &CaseReport::notes)
      .def_readonly("properties", &CaseReport::properties);
}

void BindSession(py::module_& module) {
  py::class_<Run, std::unique_ptr<Run, py::nodelete>>(module, "Run")
      .def("join_cluster", &Run::JoinCluster, NoGil())
      .def_property_readonly("fork_server", &Run::fork_server)
      .def(
          "run",
          [](Run& run, const CaseSpec& spec, std::vector<int> rank_servers) {
            run.UseRankServers(std::move(rank_servers));
            return run.RunCase(spec, {});
          },
          NoGil())
      .def("pass_signal_on", &Run::PassSignalOn);
  py::class_<Session, std::unique_ptr<Session, py::nodelete>>(module, "Session")
      .def(py::init<Words>())
      .def_property_readonly("help",
                             [](const Session& s) {
                               if (s.settings().help) return HelpText();
                               return s.line().help ? HelpOnOptions() : "";
                             })
      .def_property_readonly("numbers", NumbersGiven)
      .def_property_readonly("gpus", [](const Session& s) { return s.settings().gpus; })
      .def_property_readonly("threads", [](const Session& s) { return s.settings().threads; })
      .def_property_readonly("on_cluster", [](const Session& s) { return s.settings().cluster; })
      .def_property_readonly("debugging",
                             [](const Session& s) {
                               const DebugMode mode = s.settings().debug;
                               return std::tuple(mode == DebugMode::kStart,
                                                 mode == DebugMode::kFailure,
                                                 s.settings().debug_ranks);
                             })
      .def("offer_gpus", &Session::OfferGpus)
      .def("set_place", &Session::SetPlace)
      .def_static("end_part", &Session::EndPart, NoGil())
      .def("cases_of_script",
           [](const Session& s, const std::string& name, const std::vector<GivenOption>& own) {
             return s.CasesOfScript(Printable(name), OptionsFrom(own));
           })
      .def("cases_of_test",
           [](const Session& s, const std::vector<GivenOption>& options) {
             return s.CasesOfTest(OptionsFrom(options));
           })
      .def("set_command", &Session::SetCommand)
      .def("start", StartRun, py::return_value_policy::reference)
      .def("begin_results",
           [](Session& s, const std::string& name) { s.BeginResults(Printable(name)); })
      .def("show", &Session::Show)
      .def("end", &Session::End, NoGil());
}

}  // namespace

// NOLINTNEXTLINE: the macro is pybind11's.
PYBIND11_MODULE(_core, module) {
  py::register_exception<UsageError>(module, "UsageError");
  module.def("watch_python", [](const std::vector<std::pair<py::str, bool>>& folders) {
    MoveObjectMemory();
    ShowPythonInStacks(folders);
    WatchHashes();
    WatchSets();
  });
  module.def("vary_hashes", [](int rank, bool of_texts, bool of_addresses) {
    TheHashing() = {rank, of_texts, of_addresses};
  });
  module.def("set_objects_apart", SetObjectsApart);
  module.def("set_apart", [] {
    SetRankApart();
    // It may die with the supervisor, and then nobody would.
    RemoveOpenMpMarker(getpid());
  });
  module.def("serve_forks", ServePythonForks);
  module.def("request_fork", [](int requests) { return RequestFork(requests).Release(); });
  // Python's sockets would take the default timeout that a module of the user's has set.
  module.def("send_descriptor", SendDescriptor);
  module.def("receive_descriptor", [](int socket) { return ReceiveDescriptor(socket).Release(); });
  BindCases(module);
  BindSession(module);
  BindRank(module);
}

}  // namespace ranktest::internal::python
