// The cases that speed.cc times.

#include <fstream>

#include <ranktest/ranktest.h>
#include <ranktest/torch.h>

namespace {

void ReduceOnes() {
  std::vector<at::Tensor> values{at::ones({8}, ranktest::Device())};
  ranktest::Group()->allreduce(values)->wait();
  EXPECT_EQ(values[0].cpu().const_data_ptr<float>()[0], ranktest::WorldSize());
}

class Small : public testing::TestWithParam<int> {};

DIST_TEST_P(Small, Allreduce, WorldSizes(4)) { ReduceOnes(); }

INSTANTIATE_TEST_SUITE_P(Hundred, Small, testing::Range(0, 100));

// As many as the variable says, of which speed.cc runs the first hundred.
class Crowd : public testing::TestWithParam<int> {};
DIST_TEST_P(Crowd, Allreduce, WorldSizes(4)) { ReduceOnes(); }
int CrowdSize() {
  const char* const size = std::getenv("CROWD");
  return size == nullptr ? 1 : std::stoi(size);
}
INSTANTIATE_TEST_SUITE_P(, Crowd, testing::Range(0, CrowdSize()));

DIST_TEST(One, HundredAllreduces, WorldSizes(4)) {
  for (int i = 0; i < 100; ++i) ReduceOnes();
}

DIST_TEST(Long, Allreduces, WorldSizes(4)) {
  for (int i = 0; i < 2000; ++i) ReduceOnes();
}

class InFlight : public testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(, InFlight, testing::Values(4000, 40000),
                         testing::PrintToStringParamName());

// Rank 1 begins only when rank 0 has made all its calls.
DIST_TEST_P(InFlight, Allreduces, WorldSizes(2), Timeout(1h)) {
  std::vector<c10::intrusive_ptr<c10d::Work>> works;
  if (ranktest::Rank() == 1) ranktest::Barrier();
  for (int i = 0; i < GetParam(); ++i) {
    std::vector<at::Tensor> values{at::ones({8})};
    works.push_back(ranktest::Group()->allreduce(values));
  }
  if (ranktest::Rank() == 0) ranktest::Barrier();
  for (const auto& work : works) work->wait();
}

DIST_TEST_P(InFlight, PolledReceives, WorldSizes(2), Timeout(1h)) {
  std::vector<c10::intrusive_ptr<c10d::Work>> works;
  if (ranktest::Rank() == 1) ranktest::Barrier();
  for (int i = 0; i < GetParam(); ++i) {
    std::vector<at::Tensor> values{at::ones({8})};
    const auto group = ranktest::Group();
    works.push_back(ranktest::Rank() == 0 ? group->recv(values, 1, 0) : group->send(values, 0, 0));
    works.back()->isCompleted();
  }
  if (ranktest::Rank() == 0) ranktest::Barrier();
  for (const auto& work : works) work->wait();
}

DIST_TEST(Sized, Allreduce) {
  ReduceOnes();
  if (ranktest::Rank() != 0) return;
  std::ifstream memory("/proc/self/smaps_rollup");
  std::string word;
  while (memory >> word && word != "Private_Dirty:") {
  }
  memory >> word;
  RecordProperty("private_kib", word);
}

}  // namespace
