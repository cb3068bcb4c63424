#include "tests/tools/job.h"

#include <fcntl.h>
#include <unistd.h>

#include <csignal>

#include "harness/support/os/program.h"

namespace outside {

namespace {

std::string PathOf(const ranktest::internal::Descriptor& descriptor) {
  return "/proc/" + std::to_string(getpid()) + "/fd/" + std::to_string(descriptor.get());
}

}  // namespace

std::string TwoMachines::Obstacle() {
  for (const char* program : {"ip", "nft", "nsenter", "unshare"}) {
    if (ranktest::internal::FindProgram(program).empty())
      return std::string("there is no ") + program;
  }
  const Result trial = Execute({"unshare", "--net", "--uts", "ip", "link", "add", "type", "veth"});
  return trial.status == 0 ? "" : "network namespaces need root: " + trial.output;
}

TwoMachines::TwoMachines() {
  for (const int machine : {0, 1}) {
    const std::string script = std::string("hostname ") + (machine == 0 ? "alpha" : "beta") +
                               " && ip link set lo up && echo up && exec sleep 3600";
    Process holder({"unshare", "--net", "--uts", "sh", "-c", script});
    holder.AwaitOutput("up\n");
    const auto hold = [&](const std::string& kind) {
      return ranktest::internal::Own(
          open(("/proc/" + std::to_string(holder.pid()) + "/ns/" + kind).c_str(),
               O_RDONLY | O_CLOEXEC),
          "open a namespace");
    };
    namespaces_.at(machine) = {hold("net"), hold("uts")};
  }
  Shell(0, "ip link add wire type veth peer name wire netns " + PathOf(namespaces_[1][0]));
  for (const int machine : {0, 1}) {
    Shell(machine,
          "n=" + std::to_string(machine + 1) +
              "; ip addr add fd00:7::$n/64 dev wire nodad; ip addr add 10.7.0.$n/24 dev wire "
              "&& ip link set wire up");
  }
}

Words TwoMachines::On(int machine, const Words& command) const {
  Words words{"nsenter", "--net=" + PathOf(namespaces_.at(machine)[0]),
              "--uts=" + PathOf(namespaces_.at(machine)[1])};
  words.insert(words.end(), command.begin(), command.end());
  return words;
}

void TwoMachines::Shell(int machine, const std::string& script) const {
  Process shell(On(machine, {"sh", "-c", script + " && echo done"}));
  shell.AwaitOutput("done\n");
  shell.AwaitExit();
}

void TwoMachines::CutLink() const {
  Shell(1,
        "nft 'add table inet cut; add chain inet cut in { type filter hook input priority 0; "
        "policy drop; }; "
        "add chain inet cut out { type filter hook output priority 0; policy drop; }'");
}

Job::Job(int size, Words command, const TwoMachines* machines)
    : size_(size), command_(std::move(command)), machines_(machines) {
  command_.insert(command_.end(),
                  {"--ranktest_cluster", "--ranktest_cluster_port=" + std::to_string(port())});
}

Process& Job::Start(int rank, const Words& variables, const std::string& program) {
  Words all{"RANK=" + std::to_string(rank), "WORLD_SIZE=" + std::to_string(size_),
            machines_ != nullptr ? "MASTER_ADDR=10.7.0.1" : "MASTER_ADDR=127.0.0.1"};
  all.insert(all.end(), variables.begin(), variables.end());
  Words command = command_;
  if (!program.empty()) command.front() = program;
  return *slots_.emplace_back(std::make_unique<Process>(
      machines_ != nullptr ? machines_->On(2 * rank / size_, command) : command, all));
}

void Job::StartAll(const Words& variables) {
  for (int rank = 0; rank < size_; ++rank) Start(rank, variables);
}

std::vector<Result> Job::Finish() {
  for (const auto& slot : slots_) slot->AwaitExit();
  std::vector<Result> results;
  results.reserve(slots_.size());
  for (const auto& slot : slots_) results.push_back(slot->Finish());
  return results;
}

}  // namespace outside
