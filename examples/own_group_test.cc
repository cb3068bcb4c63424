// Puts a backend that the code under test has made under the checks.
#include "own_group.h"

#include <vector>

#include <ranktest/torch.h>

namespace {

DIST_TEST(OwnGroup, IsChecked, WorldSizes(2), NoGroup(), Backends("gloo")) {
  const c10::intrusive_ptr<c10d::Backend> backend = ranktest::Watch(ConnectGloo());
  std::vector<at::Tensor> values{at::ones({4})};
  backend->allreduce(values)->wait();
  EXPECT_EQ(values[0].sum().item<float>(), 8);
  EXPECT_EQ(ranktest::Calls().size(), 1);
}

}  // namespace
