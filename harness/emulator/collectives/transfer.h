// One member's part in a collective, a send or a receive, and what a collective gives each member.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "harness/emulator/collectives/reduction.h"

namespace ranktest::internal {

// As the emulation reaches it.
struct Buffer {
  char* data = nullptr;
  std::size_t run = 0;  // In bytes.
  // If the run repeats: how often and how many bytes apart, from the outermost dimension inwards.
  std::vector<std::pair<std::size_t, std::size_t>> repeats{};

  std::size_t bytes() const;
};

std::size_t BytesOf(const std::vector<Buffer>& buffers);
// For a buffer without repeats.
std::vector<Buffer> EqualParts(const Buffer& whole, std::size_t count);
// As one run of bytes.
std::string ReadBuffers(const std::vector<Buffer>& buffers);
void WriteBuffers(const std::vector<Buffer>& buffers, std::string_view bytes);

enum class Exchange : std::uint8_t {
  kAllReduce,
  kReduce,
  kReduceScatter,
  kAllGather,
  kGather,
  kBroadcast,
  kScatter,
  kAllToAll,
  kSend,
  kRecv,
};

// Whether all members' bytes are combined by arithmetic.
constexpr bool Reduces(Exchange pattern) { return pattern <= Exchange::kReduceScatter; }
constexpr bool IsCollective(Exchange pattern) { return pattern < Exchange::kSend; }

struct Transfer {
  Exchange pattern = Exchange::kAllGather;
  int peer = -1;  // The root, destination or source.
  // Either is empty where the member has none. The inputs of kAllToAll have one for each member.
  std::vector<Buffer> inputs{};
  std::vector<Buffer> outputs{};
  Reduction reduction{};
  // For a sum of multiples: one element, or else where that lies.
  std::string factor{};
  Buffer factor_in_memory{};
};

// Whether the end of the call at member `to` comes after its start at member `from`.
bool Flows(const Transfer& transfer, int from, int to);

// Bytes that are never changed, and what keeps them.
struct Payload {
  std::shared_ptr<const std::string> owner;
  std::string_view bytes;

  Payload() = default;
  explicit Payload(std::string own)
      : owner(std::make_shared<const std::string>(std::move(own))), bytes(*owner) {}
  Payload Part(std::size_t offset, std::size_t count) const;
};

// What all members of a collective must agree on.
struct Signature {
  Exchange pattern;
  Reduction reduction;
  std::uint8_t padding = 0;  // It goes over the wire as it is.
  int root = -1;

  bool operator==(const Signature&) const = default;
};

// What a member brings to a collective.
struct Contribution {
  Signature signature;
  std::uint64_t wanted;  // The bytes of its outputs.
  Payload payload;
};

Contribution ContributionOf(const Transfer& transfer, int members);
// For the outputs of each member, or nothing if their contributions do not fit together. Values are
// combined in the order of the members, so a result is the same on every run.
std::optional<std::vector<Payload>> ResultsOf(const std::vector<Contribution>& contributions);

}  // namespace ranktest::internal
