// A machine that keeps the races that it finds, with short ways to give it commands.
#pragma once

#include <vector>

#include "harness/emulator/gpu/machine.h"

namespace ranktest::internal::gpu {

class TestMachine : public Machine {
 public:
  explicit TestMachine(const Settings& settings = {}) { BeginCase(settings, log_); }

  // Read them once all commands have ended.
  const std::vector<BadAccess>& races() const { return log_->races; }

  Stream NewStream(StreamInfo::Kind kind = StreamInfo::Kind::kNonBlocking) {
    return CreateStream({0, kind});
  }

  std::shared_ptr<Allocation> NewMemory(std::size_t bytes, const Stream& home = {}) {
    return Allocate({home ? Allocation::Kind::kTensor : Allocation::Kind::kRaw, 0, bytes}, home);
  }

  Event UseAll(
      const Stream& stream, const std::shared_ptr<Allocation>& memory, bool write,
      std::function<void(const Event&)> work = [](const Event& /*own*/) {}) {
    return Enqueue(
        stream,
        {Command::Kind::kWork, "use", 0, {{memory, {memory->whole(), write}}}, std::move(work)});
  }

  // It holds the stream up until Finish() is called.
  Event OpenCall(const Stream& stream) {
    return Enqueue(stream, {Command::Kind::kCall, "call", 0, {}, [](const Event& /*own*/) {}});
  }

 private:
  struct Log : Observer {
    void OnRace(const BadAccess& race) override { races.push_back(race); }
    std::vector<BadAccess> races;
  };
  std::shared_ptr<Log> log_ = std::make_shared<Log>();
};

}  // namespace ranktest::internal::gpu
