#include "harness/emulator/collectives/transfer.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <utility>

namespace ranktest::internal {
namespace {

void ForEachRun(const Buffer& buffer, std::size_t dimension, char* data,
                const std::function<void(char*)>& visit) {
  if (dimension == buffer.repeats.size()) {
    if (buffer.run > 0) visit(data);
    return;
  }
  const auto [count, stride] = buffer.repeats[dimension];
  for (std::size_t i = 0; i < count; ++i)
    ForEachRun(buffer, dimension + 1, data + i * stride, visit);
}

// The payload of an all-to-all begins with the length of each member's part.
using PartLength = std::uint64_t;

std::optional<Payload> ReduceAll(const std::vector<Contribution>& contributions) {
  const Reduction& reduction = contributions.front().signature.reduction;
  std::string total(contributions.front().payload.bytes);
  for (const Contribution& next : std::span(contributions).subspan(1)) {
    if (next.payload.bytes.size() != total.size()) return std::nullopt;
    reduction.Accumulate(total, next.payload.bytes);
  }
  reduction.Conclude(total, static_cast<int>(contributions.size()));
  return Payload(std::move(total));
}

Payload Concatenate(const std::vector<Contribution>& contributions) {
  std::string all;
  for (const Contribution& next : contributions) all += next.payload.bytes;
  return Payload(std::move(all));
}

std::vector<Payload> Transpose(const std::vector<Contribution>& contributions) {
  std::vector<std::string> results(contributions.size());
  for (const Contribution& from : contributions) {
    std::size_t offset = results.size() * sizeof(PartLength);
    for (std::size_t to = 0; to < results.size(); ++to) {
      PartLength length = 0;
      std::memcpy(&length, &from.payload.bytes[to * sizeof length], sizeof length);
      results[to] += from.payload.bytes.substr(offset, length);
      offset += length;
    }
  }
  return {std::make_move_iterator(results.begin()), std::make_move_iterator(results.end())};
}

// What the members get all of, or each a part.
std::optional<Payload> WholeOf(const std::vector<Contribution>& contributions) {
  const Signature& signature = contributions.front().signature;
  if (Reduces(signature.pattern)) return ReduceAll(contributions);
  if (signature.pattern == Exchange::kAllGather || signature.pattern == Exchange::kGather)
    return Concatenate(contributions);
  return contributions.at(static_cast<std::size_t>(signature.root)).payload;
}

std::optional<std::vector<Payload>> ShareOut(const std::vector<Contribution>& contributions) {
  const std::optional<Payload> whole = WholeOf(contributions);
  if (!whole) return std::nullopt;
  const auto& [pattern, reduction, padding, root] = contributions.front().signature;
  const bool in_parts = pattern == Exchange::kReduceScatter || pattern == Exchange::kScatter;
  const bool to_root = pattern == Exchange::kReduce || pattern == Exchange::kGather;
  std::vector<Payload> results;
  std::size_t offset = 0;
  for (const Contribution& member : contributions) {
    const bool is_root = std::cmp_equal(results.size(), root);
    if (in_parts) {
      results.push_back(whole->Part(offset, member.wanted));
      offset += results.back().bytes.size();
    } else {
      // The root of a broadcast in place has the bytes already.
      const bool gets_none = to_root ? !is_root : is_root && member.wanted == 0;
      results.push_back(gets_none ? Payload() : *whole);
    }
  }
  if (in_parts && offset != whole->bytes.size()) return std::nullopt;
  return results;
}

}  // namespace

std::size_t Buffer::bytes() const {
  std::size_t bytes = run;
  for (const auto& [count, stride] : repeats) bytes *= count;
  return bytes;
}

std::size_t BytesOf(const std::vector<Buffer>& buffers) {
  std::size_t bytes = 0;
  for (const Buffer& buffer : buffers) bytes += buffer.bytes();
  return bytes;
}

std::vector<Buffer> EqualParts(const Buffer& whole, std::size_t count) {
  std::vector<Buffer> parts(count, {whole.data, whole.run / count});
  for (std::size_t i = 0; i < count; ++i) parts[i].data += i * parts[i].run;
  return parts;
}

std::string ReadBuffers(const std::vector<Buffer>& buffers) {
  std::string bytes;
  bytes.reserve(BytesOf(buffers));
  for (const Buffer& buffer : buffers)
    ForEachRun(buffer, 0, buffer.data, [&](const char* run) { bytes.append(run, buffer.run); });
  return bytes;
}

void WriteBuffers(const std::vector<Buffer>& buffers, std::string_view bytes) {
  for (const Buffer& buffer : buffers)
    ForEachRun(buffer, 0, buffer.data,
               [&](char* run) { bytes.remove_prefix(bytes.copy(run, buffer.run)); });
}

bool Flows(const Transfer& transfer, int from, int to) {
  using enum Exchange;
  if (transfer.pattern == kReduce || transfer.pattern == kGather || transfer.pattern == kSend)
    return to == transfer.peer;
  if (transfer.pattern == kBroadcast || transfer.pattern == kScatter || transfer.pattern == kRecv)
    return from == transfer.peer;
  return true;
}

Payload Payload::Part(std::size_t offset, std::size_t count) const {
  Payload part = *this;
  part.bytes = bytes.substr(offset, count);
  return part;
}

Contribution ContributionOf(const Transfer& transfer, int members) {
  std::string bytes = ReadBuffers(transfer.inputs);
  if (Reduces(transfer.pattern))
    transfer.reduction.Prepare(bytes, transfer.factor + ReadBuffers({transfer.factor_in_memory}),
                               members);
  if (transfer.pattern == Exchange::kAllToAll) {
    std::vector<PartLength> lengths(transfer.inputs.size());
    std::ranges::transform(transfer.inputs, lengths.begin(), &Buffer::bytes);
    bytes.insert(0, reinterpret_cast<const char*>(lengths.data()),
                 lengths.size() * sizeof(PartLength));
  }
  return {{transfer.pattern, transfer.reduction, 0, transfer.peer},
          BytesOf(transfer.outputs),
          Payload(std::move(bytes))};
}

std::optional<std::vector<Payload>> ResultsOf(const std::vector<Contribution>& contributions) {
  const Signature& signature = contributions.front().signature;
  if (!std::ranges::all_of(contributions, [&](const auto& c) { return c.signature == signature; }))
    return std::nullopt;
  auto results =
      signature.pattern == Exchange::kAllToAll ? Transpose(contributions) : ShareOut(contributions);
  const auto fits = [](const Payload& result, const Contribution& member) {
    return result.bytes.size() == member.wanted;
  };
  return results && std::ranges::equal(*results, contributions, fits) ? results : std::nullopt;
}

}  // namespace ranktest::internal
