#include "harness/runner/protocol/framing.h"

#include <array>
#include <cstdint>

#include <boost/endian/conversion.hpp>

namespace ranktest::internal {
namespace {

// A header is a mark, by which stray bytes are noticed at once, a rank and the payload's size.
constexpr std::uint16_t kMark = 0xE7A1;
constexpr std::size_t kRankAt = 2;
constexpr std::size_t kSizeAt = 4;

unsigned char* At(std::string& bytes, std::size_t offset) {
  return reinterpret_cast<unsigned char*>(bytes.data()) + offset;
}

}  // namespace

std::uint32_t PayloadSize(std::string_view header) {
  return boost::endian::load_little_u32(
      reinterpret_cast<const unsigned char*>(&header.at(kSizeAt)));
}

std::size_t BeginFrame(std::string& out) {
  out.append(kFrameHeaderSize, '\0');
  return out.size() - kFrameHeaderSize;
}

void EndFrame(std::size_t start, int rank, std::string& out) {
  boost::endian::store_little_u16(At(out, start), kMark);
  boost::endian::store_little_s16(At(out, start + kRankAt), static_cast<std::int16_t>(rank));
  boost::endian::store_little_u32(
      At(out, start + kSizeAt), static_cast<std::uint32_t>(out.size() - start - kFrameHeaderSize));
}

void FrameReader::Feed(std::string_view bytes) {
  buffer_.erase(0, taken_);
  taken_ = 0;
  buffer_ += bytes;
}

std::optional<FrameReader::Piece> FrameReader::Next() {
  if (buffer_.size() - taken_ < kFrameHeaderSize) return std::nullopt;
  const unsigned char* const header = At(buffer_, taken_);
  const std::uint32_t size = PayloadSize(std::string_view(buffer_).substr(taken_));
  if (boost::endian::load_little_u16(header) != kMark) throw WireError("a frame has no mark");
  if (size > limit_) throw WireError("a frame is too large");
  if (buffer_.size() - taken_ - kFrameHeaderSize < size) return std::nullopt;
  const Piece piece{boost::endian::load_little_s16(header + kRankAt),
                    std::string_view(buffer_).substr(taken_ + kFrameHeaderSize, size)};
  taken_ += kFrameHeaderSize + size;
  return piece;
}

std::optional<FrameReader::Piece> FrameReader::Await(
    const std::function<std::string_view()>& read) {
  while (true) {
    if (const auto piece = Next()) return piece;
    const std::string_view bytes = read();
    if (bytes.empty()) return std::nullopt;
    Feed(bytes);
  }
}

}  // namespace ranktest::internal
