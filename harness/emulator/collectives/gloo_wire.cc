// libtorch has a Gloo of its own with the same names, and the two must never be in one process. So
// this one is not linked, but loaded once it is clear that libtorch is not. Two functions are taken
// by their names, and all others are virtual.

#include "harness/emulator/collectives/gloo_wire.h"

#include <stdexcept>

#ifdef RANKTEST_GLOO_LIBRARY

#include <dlfcn.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <gloo/transport/context.h>
#include <gloo/transport/device.h>
#include <gloo/transport/tcp/attr.h>
#include <gloo/transport/tcp/loop.h>

#include "harness/runner/rank/context.h"
#include "harness/runner/rank/gloo_pollers.h"
#include "harness/support/base/limits.h"

namespace ranktest::internal {
namespace {

namespace transport = gloo::transport;

struct GlooLibrary {
  std::shared_ptr<transport::Device> (*create_device)(const transport::tcp::attr&) = nullptr;
  std::string error;
  void* library = nullptr;
};

GlooLibrary OpenGloo() {
  constexpr const char* kCreateDevice = "_ZN4gloo9transport3tcp12CreateDeviceERKNS1_4attrE";
  if (dlsym(RTLD_DEFAULT, kCreateDevice) != nullptr) {
    return {nullptr,
            "the program has a Gloo of its own, such as libtorch's. With libtorch, link "
            "ranktest::emulated_gpu in place of ranktest::emulated_cuda."};
  }
  void* const library = dlopen(RANKTEST_GLOO_LIBRARY, RTLD_NOW);
  void* const function = library == nullptr ? nullptr : dlsym(library, kCreateDevice);
  if (function == nullptr)
    return {nullptr, std::string(dlerror()) + ". On Debian, run: apt-get install libgloo-dev"};
  return {reinterpret_cast<decltype(GlooLibrary::create_device)>(function), "", library};
}

const GlooLibrary& TheGloo() {
  static const auto* const library = new GlooLibrary(OpenGloo());
  return *library;
}

#if __has_include(<gloo/transport/tcp/listener.h>)

std::shared_ptr<void> HurryPoller(transport::Device& /*device*/) { return nullptr; }

#else

// A Gloo this old connects each pair only after its poller has next woken, which an idle one does
// every 10 ms. A timer wakes it often for as long as the result lives.
std::shared_ptr<void> HurryPoller(transport::Device& device) {
  struct Timer : transport::tcp::Handler {
    void handleEvents(int /*events*/) override {
      std::uint64_t ticks = 0;
      std::ignore = read(fd, &ticks, sizeof ticks);
    }
    void Repeat(long nanoseconds) const {
      const itimerspec times{{0, nanoseconds}, {0, nanoseconds}};
      timerfd_settime(fd, 0, &times, nullptr);
    }
    int fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
  };
  const auto watch =
      reinterpret_cast<void (*)(transport::Device*, int, int, transport::tcp::Handler*)>(dlsym(
          TheGloo().library, "_ZN4gloo9transport3tcp6Device18registerDescriptorEiiPNS1_7HandlerE"));
  // The poller may use it at any time.
  static auto* const timer = new Timer;
  if (watch == nullptr || timer->fd < 0) return nullptr;
  watch(&device, timer->fd, EPOLLIN, timer);
  timer->Repeat(250'000);
  return {nullptr, [](void* /*nothing*/) { timer->Repeat(0); }};
}

#endif

class GlooWire final : public Wire {
 public:
  GlooWire(transport::Device& device, int rank, int ranks)
      : context_(device.createContext(rank, ranks)) {
    context_->setTimeout(kBackendTimeout);
    AddressesOffered offer{std::vector<std::string>(static_cast<std::size_t>(ranks))};
    for (int peer = 0; peer < ranks; ++peer) {
      if (peer == rank) continue;
      const std::vector<char> address = context_->createPair(peer)->address().bytes();
      offer.addresses[static_cast<std::size_t>(peer)].assign(address.begin(), address.end());
      peers_.push_back(peer);
    }
    ThisRank().uplink().Send(offer);
    const std::vector<std::string> addresses =
        ThisRank().calls().AwaitProceed(kAllHaveOffered).addresses;
    const std::shared_ptr<void> hurry = HurryPoller(device);
    for (const int peer : peers_) {
      const std::string& address = addresses.at(static_cast<std::size_t>(peer));
      context_->getPair(peer)->connect({address.begin(), address.end()});
    }
  }

  std::function<void()> Send(int rank, Lane lane, std::string_view bytes) override {
    const std::shared_ptr<transport::UnboundBuffer> buffer =
        context_->createUnboundBuffer(const_cast<char*>(bytes.data()), bytes.size());
    buffer->send(rank, static_cast<std::uint64_t>(lane));
    return [buffer] { buffer->waitSend(); };
  }

  int Receive(int rank, Lane lane, std::span<char> bytes) override {
    const auto buffer = context_->createUnboundBuffer(bytes.data(), bytes.size());
    const auto slot = static_cast<std::uint64_t>(lane);
    rank == kAnyRank ? buffer->recv(peers_, slot) : buffer->recv(rank, slot);
    buffer->waitRecv(&rank);
    return rank;
  }

 private:
  std::shared_ptr<transport::Context> context_;
  std::vector<int> peers_;
};

}  // namespace

void LoadGloo() { TheGloo(); }

std::unique_ptr<Wire> ConnectWithGloo() {
  if (TheGloo().create_device == nullptr) throw std::runtime_error(TheGloo().error);
  const auto device =
      std::static_pointer_cast<transport::Device>(StartGlooPoller([](const GlooEndpoint& own) {
        transport::tcp::attr attributes;
        (own.interface.empty() ? attributes.hostname : attributes.iface) =
            own.interface.empty() ? own.address : own.interface;
        return TheGloo().create_device(attributes);
      }));
  return std::make_unique<GlooWire>(*device, ThisRank().assignment().rank,
                                    ThisRank().spec().world_size);
}

}  // namespace ranktest::internal

#else

namespace ranktest::internal {

void LoadGloo() {}

std::unique_ptr<Wire> ConnectWithGloo() {
  throw std::runtime_error(
      "ranktest was built with neither Gloo nor libtorch, so emulated GPUs work on one rank only. "
      "On Debian, run `apt-get install libgloo-dev`, and build it again.");
}

}  // namespace ranktest::internal

#endif
