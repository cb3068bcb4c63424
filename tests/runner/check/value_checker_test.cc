// Values from the assertion to the finding. Each rank's side runs here too, on a socket.
#include "harness/runner/check/value_checker.h"

#include <array>
#include <complex>
#include <list>
#include <random>
#include <thread>
#include <unordered_map>

#include <gmock/gmock.h>
#include <ranktest/ranktest.h>

#include "harness/runner/protocol/codec.h"
#include "harness/runner/rank/context.h"
#include "tests/tools/rounds.h"

namespace ranktest::internal::values {
namespace {

using testing::HasSubstr;

// What a rank sends when it runs `assertion`.
std::vector<Event> EventsOf(const std::function<void()>& assertion) {
  Ends ends = MakeSocketPair();
  std::vector<Event> events;
  std::jthread reader([&] {
    std::array<char, 16384> buffer{};
    FrameReader frames;
    while (const auto frame = frames.Await([&] { return ReadSome(ends.ours.get(), buffer); }))
      events.push_back(DecodeEvent(frame->payload));
  });
  {
    RankContext rank([&](std::string_view bytes) { SendAll(ends.theirs.get(), bytes); }, {});
    rank.BecomeCurrent();
    assertion();
  }
  ends.theirs = {};
  reader.join();
  return events;
}

std::optional<Finding> Check(const std::vector<std::vector<Event>>& by_rank) {
  ValueChecker checker(static_cast<int>(by_rank.size()));
  std::optional<Finding> finding;
  for (int rank = 0; const std::vector<Event>& events : by_rank) {
    for (const Event& event : events) {
      if (auto found = checker.Apply(rank, event)) finding = std::move(found);
    }
    ++rank;
  }
  return finding;
}

// The finding's text, or "same".
template <typename T>
std::string Compare(const T& a, const T& b) {
  const auto send = [](const T& value) {
    return EventsOf([&] { EXPECT_SAME_ON_ALL_RANKS(value); });
  };
  const std::optional<Finding> finding = Check({send(a), send(b)});
  return finding ? finding->text : "same";
}

// ---- Two values are found to differ exactly if they do ----

// NOLINTBEGIN(modernize-avoid-c-arrays)
struct UniqueId {
  char internal[6];
  auto begin() const { return &internal; }
  auto end() const { return &internal + 1; }
  bool operator==(const UniqueId&) const = default;
};
// NOLINTEND(modernize-avoid-c-arrays)

struct Shard {
  int owner;
  std::vector<int> ids;
  auto begin() const { return ids.begin(); }
  auto end() const { return ids.end(); }
  bool operator==(const Shard&) const = default;
  friend std::ostream& operator<<(std::ostream& out, const Shard& shard) {
    return out << shard.owner << ":" << JoinNumbers(shard.ids, ",");
  }
};

// Makes a value of any type from dice. With one of them changed, it makes a value that is nearly
// the same, which is where a comparison is most likely to go wrong.
class Maker {
 public:
  Maker(std::uint32_t seed, int changed_roll) : dice_(seed), changed_roll_(changed_roll) {}

  template <typename T>
  T Make() {
    T value{};
    Fill(value);
    return value;
  }
  int rolls() const { return rolls_; }

 private:
  std::size_t Roll(std::size_t sides) {
    return (dice_() + (rolls_++ == changed_roll_ ? 1 : 0)) % sides;
  }

  template <typename T>
  void Fill(T& value) {
    using Limits = std::numeric_limits<T>;
    if constexpr (std::is_same_v<T, char>) {
      value = std::array{'\0', 'a', '0', '\xff'}[Roll(4)];
    } else if constexpr (std::is_integral_v<T>) {
      value = std::array<T, 4>{0, Limits::min(), Limits::max(), Limits::max() - 1}[Roll(4)];
    } else if constexpr (std::is_floating_point_v<T>) {
      value = std::array<T, 7>{0,
                               -T(0),
                               Limits::denorm_min(),
                               1,
                               1 + Limits::epsilon(),
                               Limits::infinity(),
                               -Limits::infinity()}[Roll(7)];
    } else if constexpr (std::is_same_v<T, UniqueId>) {
      for (char& letter : value.internal) Fill(letter);
    } else if constexpr (std::is_same_v<T, Shard>) {
      value = {Make<int>(), Make<std::vector<int>>()};
    } else if constexpr (requires { value.imag(); }) {
      value = {Make<typename T::value_type>(), Make<typename T::value_type>()};
    } else if constexpr (requires { value.has_value(); }) {
      if (Roll(3) != 0) value = Make<typename T::value_type>();
    } else if constexpr (requires { typename T::mapped_type; }) {
      for (std::size_t left = Roll(4); left > 0; --left) Fill(value[Make<typename T::key_type>()]);
    } else if constexpr (requires { typename T::allocator_type; }) {
      for (std::size_t left = Roll(4); left > 0; --left)
        value.push_back(Make<typename T::value_type>());
    } else {
      std::apply([this](auto&... parts) { (this->Fill(parts), ...); }, value);
    }
  }

  std::mt19937 dice_;
  int changed_roll_;
  int rolls_ = 0;
};

template <typename T>
class AnyValue : public testing::Test {};
using Types = testing::Types<
    std::string, UniqueId, std::vector<Shard>, std::vector<std::vector<std::string>>,
    std::list<std::optional<std::optional<std::int8_t>>>, std::vector<bool>,
    std::tuple<std::uint64_t, std::int64_t, std::uint16_t, float, double, long double>,
    std::map<std::string, std::array<std::complex<float>, 2>>,
    std::unordered_map<double, std::pair<std::string, std::vector<float>>>>;
TYPED_TEST_SUITE(AnyValue, Types);

TYPED_TEST(AnyValue, DiffersFromAnotherExactlyIfItIsNotEqual) {
  std::array<int, 2> outcomes{};
  for (std::uint32_t seed = 0; seed < Rounds(1000); ++seed) {
    Maker maker(seed, -1);
    const auto a = maker.Make<TypeParam>();
    const auto changed_roll = static_cast<int>(std::mt19937(seed)() % 97) % (maker.rolls() + 1);
    const auto b = Maker(seed, changed_roll).Make<TypeParam>();
    ASSERT_EQ(Compare(a, b) == "same", a == b) << "seed " << seed << ": " << Compare(a, b);
    ++outcomes.at(a == b ? 1 : 0);
  }
  EXPECT_THAT(outcomes, testing::Each(testing::Gt(0)));
}

TEST(LongValue, DiffersWhereverOneElementDoes) {
  const auto size = static_cast<std::size_t>(kElementsPerSlice);
  for (const std::size_t index : {std::size_t{0}, size - 1, size, 2 * size, 3 * size - 1}) {
    std::vector<std::int8_t> numbers(3 * size);
    numbers[index] = -1;
    EXPECT_THAT(Compare(std::vector<std::int8_t>(3 * size), numbers),
                HasSubstr("1 of 98304 elements differs; the first, at index [" +
                          std::to_string(index) + "], is -1 against 0"));
    EXPECT_THAT(Compare(std::string(3 * size, 'x'), std::string(index, 'x')),
                HasSubstr("first differ at index " + std::to_string(index)));
  }
}

// ---- Particular kinds ----

TEST(CharArray, SaysIfItDiffersOnlyAfterANul) {
  EXPECT_THAT(Compare(UniqueId{{'a', 0, 0, 'x'}}, UniqueId{{'a', 0, 0, 'y'}}),
              HasSubstr(R"("a\0\0y" against "a\0\0x", which first differ at index 3. )"
                        "They differ only after a NUL."));
  EXPECT_THAT(Compare(UniqueId{"ab"}, UniqueId{"a"}),
              testing::EndsWith(R"("a" against "ab", which first differ at index 1.)"));
}

struct Config {
  const char* name;
  int step;
  friend std::ostream& operator<<(std::ostream& out, const Config& config) {
    return out << "name " << config.name << config.step;
  }
};

TEST(Printer, ThatMakesItsStreamFailCannotPass) {
  EXPECT_THAT(Compare(Config{nullptr, 0}, Config{nullptr, 1}),
              HasSubstr("On ranks 0-1, its printer made the stream fail after \"name \""));
}

struct Batch : std::vector<int> {
  int step = 0;
  friend void PrintTo(const Batch& batch, std::ostream* out) { *out << batch.step; }
};

TEST(Printer, OfARangeDecidesWhatIsCompared) {
  EXPECT_EQ(Compare(Batch{{1}, 5}, Batch{{2}, 5}), "same");
  EXPECT_NE(Compare(Batch{{1}, 5}, Batch{{1}, 6}), "same");
}

TEST(NullString, IsNoText) {
  EXPECT_THAT(Compare<const char*>(nullptr, "nullptr"), HasSubstr("a text against null pointer"));
}

template <typename Number>
std::optional<Finding> CompareNear(ElementKind kind, const std::vector<Number>& values) {
  std::vector<std::vector<Event>> by_rank;
  by_rank.reserve(values.size());
  for (const Number& value : values) {
    const std::string bytes(reinterpret_cast<const char*>(&value), sizeof value);
    by_rank.push_back({ValueShared{"", 0, "", "", true, 1},
                       ValueSlice{"", "", {}, {kind, sizeof value}, bytes}, ValueEnded{}});
  }
  return Check(by_rank);
}

TEST(NearValues, NoTwoRanksMayBeFurtherApartThanTheTolerance) {
  const auto culprits = [](const std::vector<double>& values) {
    return CompareNear(ElementKind::kFloat, values).value_or(Finding{}).ranks;
  };
  EXPECT_EQ(culprits({0, 0.9, 0.4}), RankSet{});
  EXPECT_NE(culprits({0, -0.9, 0.9}), RankSet{});
  EXPECT_EQ(culprits({5, 0, 0.1, 0.2}), RankSet{0});
  EXPECT_EQ(culprits({0, 0, std::numeric_limits<double>::quiet_NaN()}), RankSet{2});
}

TEST(NearValues, ComplexNumbersHaveOneDistance) {
  EXPECT_TRUE(CompareNear<std::complex<double>>(ElementKind::kComplex, {{0, 0}, {0.9, 0.9}}));
  EXPECT_FALSE(CompareNear<std::complex<double>>(ElementKind::kComplex, {{0, 0}, {0.7, 0.7}}));
}

TEST(ValueChecker, FindsALateDifferenceAmongValuesThatWaitedInAFile) {
  const auto send = [](int odd_pass) {
    return EventsOf([&] {
      for (int pass = 1; pass <= 40; ++pass)
        EXPECT_SAME_ON_ALL_RANKS(std::string(300'000, pass == odd_pass ? 'b' : 'a'));
    });
  };
  const std::vector<Event> usual = send(0);
  EXPECT_THAT(Check({usual, send(39), usual}).value_or(Finding{}).text,
              HasSubstr("rank 1 differs from the others in EXPECT_SAME_ON_ALL_RANKS(std::string("
                        "300'000, pass == odd_pass ? 'b' : 'a')), on pass 39"));
}

}  // namespace
}  // namespace ranktest::internal::values
