#include "harness/libraries/torch/c10d/stores.h"

#include <chrono>

#include <torch/csrc/distributed/c10d/FileStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "harness/libraries/torch/backend_adapter.h"
#include "harness/libraries/torch/c10d/numeric_names.h"
#include "harness/libraries/torch/c10d/watched_store.h"
#include "harness/support/os/shared_wakeup.h"

namespace ranktest::internal {
// libtorch's FileStore looks at its file every 10 ms, which is most of the time of a small case.
// This one does so too, for writers that wake nobody, but is also woken.
// NOLINTNEXTLINE(misc-use-internal-linkage): in a stack, a local class's methods lose its name.
class WokenFileStore : public c10d::FileStore {
 public:
  using Bytes = std::vector<std::uint8_t>;

  WokenFileStore(const std::string& path, int workers)
      : FileStore(path, workers), wakeup_(path + ".wakeup") {}

  // For a look at the store that is followed by Pause().
  std::uint32_t Mark() const { return wakeup_.count(); }
  void Pause(std::uint32_t mark, std::chrono::milliseconds at_most) const {
    wakeup_.Wait(mark, at_most);
  }

  void set(const std::string& key, const Bytes& value) override {
    FileStore::set(key, value);
    wakeup_.Wake();
  }

  std::int64_t add(const std::string& key, std::int64_t value) override {
    const std::int64_t sum = FileStore::add(key, value);
    wakeup_.Wake();
    return sum;
  }

  Bytes get(const std::string& key) override {
    wait({key}, timeout_);
    return FileStore::get(key);
  }

  void wait(const std::vector<std::string>& keys) override { wait(keys, timeout_); }

  void wait(const std::vector<std::string>& keys,
            const std::chrono::milliseconds& timeout) override {
    const auto deadline = std::chrono::steady_clock::now() + timeout;
    for (std::uint32_t seen = wakeup_.count(); !check(keys); seen = wakeup_.count()) {
      TORCH_CHECK_WITH(
          DistStoreError, timeout == kNoTimeout || std::chrono::steady_clock::now() < deadline,
          "Wait timeout after ", timeout.count(), " ms, for the keys: ", c10::Join(", ", keys));
      wakeup_.Wait(seen, std::chrono::milliseconds(10));
    }
  }

 private:
  SharedWakeup wakeup_;
};

namespace {

c10d::TCPStoreOptions TcpOptions(int port, std::chrono::milliseconds timeout) {
  c10d::TCPStoreOptions options;
  options.port = static_cast<std::uint16_t>(port);
  options.timeout = timeout;
  options.waitWorkers = false;
  return options;
}

}  // namespace

std::shared_ptr<void> ServeTcpStore(Port port, std::chrono::milliseconds timeout) {
  struct Server {
    NumericNames numeric_names;
    c10::intrusive_ptr<c10d::TCPStore> store;
  };
  auto server = std::make_shared<Server>();
  c10d::TCPStoreOptions options = TcpOptions(port.number, timeout);
  options.isServer = true;
  // Left to itself it would listen on every interface.
  options.masterListenFd = port.socket.Release();
  // libuv aborts the process when descriptors run out, and this process is the supervisor.
  if (kLibuvIsOptional) options.useLibUV = false;
  server->store = c10::make_intrusive<c10d::TCPStore>(port.address, options);
  return server;
}

c10::intrusive_ptr<c10d::Store> ConnectStore(const Assignment& assignment,
                                             std::chrono::milliseconds timeout) {
  const auto again = [assignment](std::chrono::milliseconds own) {
    return ConnectStore(assignment, own);
  };
  if (assignment.spec.store == StoreKind::kTcp) {
    const NumericNames numeric_names;
    return c10::make_intrusive<WatchedStore<c10d::TCPStore>>(
        again, assignment.placement.master_address, TcpOptions(assignment.store_port, timeout));
  }
  const std::string path = assignment.folder + "/store";
  const int workers = assignment.spec.world_size;
  // A network's file system need not let several machines map one file.
  c10::intrusive_ptr<c10d::Store> store;
  if (assignment.on_cluster) {
    store = c10::make_intrusive<WatchedStore<c10d::FileStore>>(again, path, workers);
  } else {
    store = c10::make_intrusive<WatchedStore<WokenFileStore>>(again, path, workers);
  }
  store->setTimeout(timeout);
  return store;
}

}  // namespace ranktest::internal
