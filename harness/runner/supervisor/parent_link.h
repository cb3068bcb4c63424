// The scheduler's channel to one rank parent, here or on another slot.
#pragma once

#include <array>
#include <memory>
#include <string>
#include <utility>

#include <boost/asio/generic/stream_protocol.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/write.hpp>

#include "harness/runner/protocol/codec.h"
#include "harness/support/os/socket.h"

namespace ranktest::internal {

// Handlers hold it, so that it outlives them.
class ParentLink : public std::enable_shared_from_this<ParentLink> {
 public:
  ParentLink(boost::asio::io_context& io, Descriptor channel)
      : stream_(io, boost::asio::generic::stream_protocol(AF_UNSPEC, 0), channel.Release()) {}

  // Never waits: the rank parent may itself be waiting for us to read.
  void Send(int rank, const Command& command) {
    const bool was_idle = idle();
    AppendFrame(rank, command, outbox_);
    if (was_idle)
      boost::asio::post(stream_.get_executor(), [self = shared_from_this()] { self->Write(); });
  }

  bool idle() const { return outbox_.empty() && writing_.empty(); }

  // Calls `done(frames)` when more bytes have come, with null at the end of the stream.
  template <typename Done>
  void Read(const Done& done) {
    stream_.async_read_some(boost::asio::buffer(buffer_),
                            [self = shared_from_this(), done](
                                const boost::system::error_code& error, std::size_t size) {
                              self->frames_.Feed({self->buffer_.data(), size});
                              done(error ? nullptr : &self->frames_);
                            });
  }

  // The rank parent ends its ranks and itself when it sees this.
  void Close() {
    const Descriptor channel(stream_.release());
    ShutDown(channel.get());
  }

 private:
  void Write() {
    writing_ = std::exchange(outbox_, {});
    if (writing_.empty()) return;
    boost::asio::async_write(stream_, boost::asio::buffer(writing_),
                             [self = shared_from_this()](const boost::system::error_code&,
                                                         std::size_t) { self->Write(); });
  }

  // A socket and not a plain descriptor, so that writing to a rank parent that has gone raises no
  // SIGPIPE.
  boost::asio::generic::stream_protocol::socket stream_;
  std::array<char, std::size_t{64} << 10> buffer_{};
  FrameReader frames_;
  std::string outbox_;
  std::string writing_;
};

}  // namespace ranktest::internal
