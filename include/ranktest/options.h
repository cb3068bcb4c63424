// The options of a distributed test. Inside the test macros they need no qualifier.
#pragma once

#include <chrono>
#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace ranktest {

namespace detail {

// What one option says. Values are checked when the program starts, before any test.
struct Option {
  std::string_view name;
  std::vector<std::int64_t> numbers{};
  std::vector<std::string> words{};
  std::chrono::duration<double> duration{};
};

}  // namespace detail

// Any number of options, in any order. A fixture gives defaults for its tests with
//
//   static ranktest::Options DistOptions() { return {ranktest::WorldSizes(4), ...}; }
//
// A test's own option replaces the fixture's, except that labels and faults add up.
class Options {
 public:
  Options() = default;
  explicit Options(detail::Option option) : list_{std::move(option)} {}
  template <std::same_as<Options>... More>
  Options(Options first, const Options& second, const More&... more) : Options(std::move(first)) {
    for (const Options* other : {&second, &more...}) {
      list_.insert(list_.end(), other->list_.begin(), other->list_.end());
    }
  }

  const std::vector<detail::Option>& list() const { return list_; }

 private:
  std::vector<detail::Option> list_;
};

// The sizes to run at, from 1 to 1024. Each is a case of its own.
template <std::integral... Sizes>
Options WorldSizes(Sizes... sizes) {
  return Options({.name = "WorldSizes", .numbers = {static_cast<std::int64_t>(sizes)...}});
}

// One case, named like Suite.Name/ws4to2, in which the test runs at each of these sizes in turn, on
// fresh ranks and with the same SharedDir(). Stage() tells them apart. Faults apply to the first.
template <std::integral... Sizes>
Options Stages(Sizes... sizes) {
  return Options({.name = "Stages", .numbers = {static_cast<std::int64_t>(sizes)...}});
}

// Runs the case under up to so many controlled schedules, and fails with the first that fails.
inline Options Explore(int schedules) {
  return Options({.name = "Explore", .numbers = {schedules}});
}

// The deadline for the whole case, start-up included; or for each of its schedules, stages and
// swept calls.
inline Options Timeout(std::chrono::duration<double> timeout) {
  return Options({.name = "Timeout", .duration = timeout});
}

// Further CTest labels.
template <std::convertible_to<std::string>... Names>
Options Labels(const Names&... labels) {
  return Options({.name = "Labels", .words = {std::string(labels)...}});
}

// The backends that the test can run on, "gloo" and "nccl"; on another it is skipped. With "gloo"
// alone it gets Gloo as it is, with neither NCCL's rules nor NCCL's results.
template <std::convertible_to<std::string>... Names>
Options Backends(const Names&... backends) {
  return Options({.name = "Backends", .words = {std::string(backends)...}});
}

// Splits the ranks into this many equal nodes, for LocalRank(), NodeRank() and their variables.
inline Options Nodes(int count) { return Options({.name = "Nodes", .numbers = {count}}); }

// How many emulated GPUs each rank adds to its node. Device() is the first of its own.
inline Options Gpus(int count) { return Options({.name = "Gpus", .numbers = {count}}); }

// The size of each emulated GPU. An allocation beyond it throws c10::OutOfMemoryError.
inline Options GpuMemory(std::int64_t bytes) {
  return Options({.name = "GpuMemory", .numbers = {bytes}});
}

// Pins the store through which ranks meet: "file" or "tcp".
inline Options Rendezvous(std::string store) {
  return Options({.name = "Rendezvous", .words = {std::move(store)}});
}

// Ranks only: the test builds its own group, or needs none.
inline Options NoGroup() { return Options({.name = "NoGroup"}); }

// Fresh ranks even under `reuse`, and no other case beside it under `jobs` or `ctest -j`.
inline Options Exclusive() { return Options({.name = "Exclusive"}); }

// The case passes only if it fails with a message that contains a match of `regex`, a POSIX
// extended regular expression as in GoogleTest's death tests. A crash or a hang that neither
// matches nor follows from that failure still fails it.
inline Options ExpectFailure(std::string regex) {
  return Options({.name = "ExpectFailure", .words = {std::move(regex)}});
}

// The moment just before a rank's nth communication call. Calls count from 1 over all groups,
// Barrier() and NewGroup() included, as reports number them.
struct AtCall {
  explicit AtCall(std::int64_t number) : number(number) {}
  std::int64_t number;
};

// The case runs once for each call that the rank makes, with the fault before that call.
inline AtCall AtEachCall() { return AtCall(INT64_MIN); }

// The rank dies of SIGKILL there. The others run on, and the case passes if they all do. A fault
// that never fires fails the case. A test may declare several.
inline Options KillRank(int rank, AtCall when) {
  return Options({.name = "KillRank", .numbers = {rank, when.number}});
}

// The rank stops there with its connections open, and is killed once the others have finished.
inline Options FreezeRank(int rank, AtCall when) {
  return Options({.name = "FreezeRank", .numbers = {rank, when.number}});
}

// The rank sleeps there, and then goes on.
inline Options DelayRank(int rank, AtCall when, std::chrono::duration<double> delay) {
  return Options({.name = "DelayRank", .numbers = {rank, when.number}, .duration = delay});
}

// The backend's own timeout for each call. Without this option it never fires.
inline Options GroupTimeout(std::chrono::duration<double> timeout) {
  return Options({.name = "GroupTimeout", .duration = timeout});
}

}  // namespace ranktest
