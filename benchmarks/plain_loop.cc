// The baseline: what one would write by hand to run 100 four-rank cases. It checks nothing but the
// sum, and reports nothing but its exit status.

#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>

#include <torch/csrc/distributed/c10d/FileStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

namespace {

constexpr int kCases = 100;
constexpr int kRanks = 4;

[[noreturn]] void RunRank(int rank, const std::string& file) {
  const auto options = c10d::ProcessGroupGloo::Options::create();
  options->devices = {c10d::ProcessGroupGloo::createDeviceForHostname("127.0.0.1")};
  const auto group = c10::make_intrusive<c10d::ProcessGroupGloo>(
      c10::make_intrusive<c10d::FileStore>(file, kRanks), rank, kRanks, options);
  std::vector<at::Tensor> values{at::ones({8})};
  group->allreduce(values)->wait();
  const bool right = values[0].const_data_ptr<float>()[0] == kRanks;
  group->barrier()->wait();
  _exit(right ? 0 : 1);
}

}  // namespace

int main() {  // NOLINT(bugprone-exception-escape)
  const std::string file =
      std::filesystem::temp_directory_path() / ("plain_loop" + std::to_string(getpid()));
  bool failed = false;
  for (int i = 0; i < kCases; ++i) {
    for (int rank = 0; rank < kRanks; ++rank) {
      if (fork() == 0) RunRank(rank, file);
    }
    for (int status = 0; wait(&status) > 0;) failed = failed || status != 0;
    std::filesystem::remove(file);
  }
  return failed ? 1 : 0;
}
