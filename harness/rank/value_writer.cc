#include <algorithm>
#include <exception>
#include <utility>

#include <ranktest/detail/value_writer.h>

#include "harness/model/limits.h"
#include "harness/model/text.h"
#include "harness/rank/context.h"

namespace ranktest::detail {

using internal::SharedValue;

struct ValueWriter::State {
  // An unordered container that is being taken apart, with the pieces that came before it.
  struct Unordered {
    SharedValue outer;
    std::vector<SharedValue> items;
  };

  internal::RankContext* rank = nullptr;
  int exceptions = std::uncaught_exceptions();
  internal::ValueShared shared;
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

ValueWriter::~ValueWriter() {
  if (std::uncaught_exceptions() > state_->exceptions) return;
  state_->shared.note =
      internal::CutMiddle(note_.str(), internal::MessageLimit(state_->rank->spec()));
  state_->shared.failures_before = state_->rank->failures();
  state_->rank->uplink().Send(std::move(state_->shared));
}

void ValueWriter::SetTolerance(double tolerance) {
  if (!(tolerance >= 0)) {
    throw std::invalid_argument("EXPECT_NEAR_ON_ALL_RANKS needs a tolerance of 0 or more, not " +
                                internal::FormatNumber(tolerance) + ".");
  }
  state_->shared.near = true;
  state_->shared.tolerance = tolerance;
}

void ValueWriter::AddPiece(const std::string& path, std::string dtype,
                           std::vector<std::int64_t> shape, Type type, std::string_view bytes) {
  state_->bytes += sizeof(internal::ValuePiece) + path.size() + bytes.size();
  if (state_->bytes > internal::kMaxComparedBytes) {
    throw std::length_error(
        "ranktest compares at most " + std::to_string(internal::kMaxComparedBytes >> 20) +
        " MiB in one assertion across ranks. Compare " + state_->shared.expression + " in parts.");
  }
  static_assert(static_cast<int>(Type::kText) == static_cast<int>(internal::ElementType::kText));
  state_->shared.value.push_back({path, std::move(dtype), std::move(shape),
                                  static_cast<internal::ElementType>(type), std::string(bytes)});
}

void ValueWriter::BeginUnordered() {
  state_->unordered.push_back({std::exchange(state_->shared.value, {}), {}});
}

void ValueWriter::EndUnorderedItem() {
  state_->unordered.back().items.push_back(std::exchange(state_->shared.value, {}));
}

void ValueWriter::EndUnordered(const std::string& path) {
  auto [outer, items] = std::move(state_->unordered.back());
  state_->unordered.pop_back();
  state_->shared.value = std::move(outer);
  Add(path + ".size()", items.size());
  std::ranges::sort(items);
  for (SharedValue& item : items) {
    for (internal::ValuePiece& piece : item) {
      piece.path = path + "[some item]" + piece.path;
      state_->shared.value.push_back(std::move(piece));
    }
  }
}

}  // namespace ranktest::detail
