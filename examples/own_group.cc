#include "own_group.h"

#include <cstdlib>
#include <string>

#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

c10::intrusive_ptr<c10d::Backend> ConnectGloo() {
  const int rank = std::stoi(std::getenv("RANK"));
  c10d::TCPStoreOptions server;
  server.port = static_cast<std::uint16_t>(std::stoi(std::getenv("MASTER_PORT")));
  server.isServer = rank == 0;
  const auto store = c10::make_intrusive<c10d::TCPStore>(std::getenv("MASTER_ADDR"), server);
  const auto options = c10d::ProcessGroupGloo::Options::create();
  options->devices = {
      c10d::ProcessGroupGloo::createDeviceForInterface(std::getenv("GLOO_SOCKET_IFNAME"))};
  return c10::make_intrusive<c10d::ProcessGroupGloo>(store, rank,
                                                     std::stoi(std::getenv("WORLD_SIZE")), options);
}
