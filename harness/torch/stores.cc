#include "harness/torch/stores.h"

#include <torch/csrc/distributed/c10d/FileStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "harness/torch/numeric_names.h"

namespace ranktest::internal {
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
  options.useLibUV = false;
  server->store = c10::make_intrusive<c10d::TCPStore>("127.0.0.1", options);
  return server;
}

c10::intrusive_ptr<c10d::Store> ConnectStore(const Assignment& assignment,
                                             std::chrono::milliseconds timeout) {
  if (assignment.spec.store == StoreKind::kTcp) {
    const NumericNames numeric_names;
    return c10::make_intrusive<c10d::TCPStore>("127.0.0.1",
                                               TcpOptions(assignment.store_port, timeout));
  }
  auto store =
      c10::make_intrusive<c10d::FileStore>(assignment.store_file, assignment.spec.world_size);
  store->setTimeout(timeout);
  return store;
}

}  // namespace ranktest::internal
