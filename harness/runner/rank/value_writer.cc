#include <algorithm>
#include <exception>
#include <mutex>
#include <utility>

#include <ranktest/detail/value_writer.h>

#include "harness/runner/rank/context.h"
#include "harness/support/base/limits.h"
#include "harness/support/base/text.h"

namespace ranktest::detail {

// It is read slice by slice as it is sent, so that a large tensor is never copied whole.
// NOLINTNEXTLINE(misc-use-internal-linkage): ValueWriter::State holds it.
struct PendingArray {
  internal::ValueSlice head;  // Without bytes.
  ValueWriter::ReadElements read;

  std::int64_t size() const { return internal::ElementCount(head.shape); }
};
using Arrays = std::vector<PendingArray>;

namespace {

std::string SortKey(const Arrays& arrays) {
  std::string key;
  for (const PendingArray& array : arrays) {
    key += array.head.path + " " + array.head.dtype + internal::JoinNumbers(array.head.shape, ",") +
           " " + array.read(0, array.size());
  }
  return key;
}

}  // namespace

struct ValueWriter::State {
  // An unordered container that is being taken apart, with the arrays that came before it.
  struct Unordered {
    Arrays outer;
    std::multimap<std::string, Arrays> items;
  };

  internal::RankContext* rank = nullptr;
  int exceptions = std::uncaught_exceptions();
  bool is_outsider = false;
  internal::ValueShared shared;
  Arrays arrays;
  std::size_t bytes = 0;
  std::vector<Unordered> unordered;
};

ValueWriter::ValueWriter(const char* file, int line, const char* expression)
    : state_(std::make_unique<State>()) {
  state_->rank = &internal::RankContext::For("An assertion across ranks");
  state_->shared.file = file;
  state_->shared.line = line;
  state_->shared.expression = expression;
}

ValueWriter::~ValueWriter() noexcept(false) {
  internal::RankContext& rank = *state_->rank;
  if (std::uncaught_exceptions() > state_->exceptions || rank.uplink().InForkedChild() ||
      state_->is_outsider)
    return;
  state_->shared.note = internal::CutMiddle(note_.str(), internal::MessageLimit(rank.spec()));
  state_->shared.failures_before = rank.failures();
  const std::scoped_lock lock(rank.value_mutex());
  rank.uplink().SendLater(std::move(state_->shared));
  for (const PendingArray& array : state_->arrays) {
    internal::ValueSlice slice = array.head;
    slice.continued = true;
    for (std::int64_t first = 0; slice.continued; first += internal::kElementsPerSlice) {
      slice.bytes = array.read(first, std::min(array.size() - first, internal::kElementsPerSlice));
      slice.continued = first + internal::kElementsPerSlice < array.size();
      rank.uplink().SendLater(slice);
    }
  }
  rank.uplink().Send(internal::ValueEnded{});
}

ValueWriter& ValueWriter::Among(Members group) {
  state_->is_outsider = group.ranks.empty();
  state_->shared.group = std::move(group.key);
  state_->shared.members = std::move(group.ranks);
  return *this;
}

void ValueWriter::SetTolerance(double tolerance) {
  if (!(tolerance >= 0)) {
    throw std::invalid_argument(
        std::string(state_->shared.group.empty() ? "EXPECT_NEAR_ON_ALL_RANKS"
                                                 : "EXPECT_NEAR_IN_GROUP") +
        " needs a tolerance of 0 or more, not " + internal::FormatNumber(tolerance) + ".");
  }
  state_->shared.near = true;
  state_->shared.tolerance = tolerance;
}

void ValueWriter::CheckSize(std::size_t bytes) const {
  if (state_->bytes + bytes <= internal::kMaxComparedBytes) return;
  throw std::length_error(
      "ranktest compares at most " + std::to_string(internal::kMaxComparedBytes >> 20) +
      " MiB in one assertion across ranks. Compare " + state_->shared.expression + " in parts.");
}

void ValueWriter::AddArray(const std::string& path, std::string dtype,
                           std::vector<std::int64_t> shape, ElementType type, std::size_t own_bytes,
                           ReadElements read) {
  // Each further one takes memory of its own, however short it is.
  if (!state_->arrays.empty()) own_bytes += sizeof(PendingArray) + path.size();
  CheckSize(own_bytes);
  state_->bytes += own_bytes;
  state_->arrays.push_back(
      {{path, std::move(dtype), std::move(shape), type, "", false}, std::move(read)});
}

void ValueWriter::AddBytes(const std::string& path, std::string dtype,
                           std::vector<std::int64_t> shape, ElementType type, std::string bytes) {
  const std::size_t own_bytes = bytes.size();
  AddArray(path, std::move(dtype), std::move(shape), type, own_bytes,
           [size = type.size, all = std::move(bytes)](std::int64_t first, std::int64_t count) {
             return all.substr(static_cast<std::size_t>(first * size),
                               static_cast<std::size_t>(count * size));
           });
}

void ValueWriter::AddText(const std::string& path, std::string_view text, std::string dtype,
                          ElementKind kind) {
  CheckSize(text.size());
  AddBytes(path, std::move(dtype), {std::ssize(text)}, {kind, 1}, std::string(text));
}

void ValueWriter::AddLongDouble(const std::string& path, long double value) {
  std::ostringstream text;
  text.precision(std::numeric_limits<long double>::max_digits10);
  text << (value == 0 || std::isnan(value) ? std::abs(value) : value);
  AddText(path, text.str());
}

void ValueWriter::BeginUnordered() {
  state_->unordered.push_back({std::exchange(state_->arrays, {}), {}});
}

void ValueWriter::EndUnorderedItem() {
  std::string key = SortKey(state_->arrays);
  state_->unordered.back().items.emplace(std::move(key), std::exchange(state_->arrays, {}));
}

void ValueWriter::EndUnordered(const std::string& path) {
  auto [outer, items] = std::move(state_->unordered.back());
  state_->unordered.pop_back();
  state_->arrays = std::move(outer);
  Add(path + ".size()", items.size());
  for (auto& [key, item] : items) {
    for (PendingArray& array : item) {
      array.head.path = path + "[some item]" + array.head.path;
      state_->arrays.push_back(std::move(array));
    }
  }
}

}  // namespace ranktest::detail
