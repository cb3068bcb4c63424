// Cuts a byte stream into frames, each with the rank that it is from or for.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

namespace ranktest::internal {

class WireError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

inline constexpr std::size_t kFrameHeaderSize = 8;

// Of the frame that starts with these bytes.
std::uint32_t PayloadSize(std::string_view header);

// Leaves room for a header and returns where it starts. Append the payload, then call EndFrame.
std::size_t BeginFrame(std::string& out);
void EndFrame(std::size_t start, int rank, std::string& out);

class FrameReader {
 public:
  struct Piece {
    int rank;
    std::string_view payload;  // Valid until the next Feed.
  };

  static constexpr std::uint32_t kMaxPayload = 1U << 30;

  // Larger frames are errors from now on.
  void Limit(std::uint32_t bytes) { limit_ = bytes; }

  void Feed(std::string_view bytes);
  bool HasBytes() const { return taken_ < buffer_.size(); }
  // The next whole frame, if it has arrived. Throws WireError if the bytes are not frames.
  std::optional<Piece> Next();
  // Feeds on `read` until a frame is whole. Nothing if `read` returns no bytes.
  std::optional<Piece> Await(const std::function<std::string_view()>& read);

 private:
  std::string buffer_;
  std::size_t taken_ = 0;
  std::uint32_t limit_ = kMaxPayload;
};

}  // namespace ranktest::internal
