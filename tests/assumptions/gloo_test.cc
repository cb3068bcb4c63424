// That the declarations in harness/libraries/torch/gloo_declarations fit the Gloo within libtorch.
// They get into libraries that users ship.

#include <gmock/gmock.h>
#include <torch/csrc/distributed/c10d/HashStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

namespace assumptions {
namespace {

using namespace std::chrono_literals;
using Gloo = c10d::ProcessGroupGloo;

TEST(Assumption, GloosStoreHasItsFunctionsWhereTheyAreDeclared) {
  const auto options = Gloo::Options::create();
  options->devices = {Gloo::createDeviceForHostname("127.0.0.1")};
  const auto behind = c10::make_intrusive<c10d::HashStore>();
  behind->setTimeout(1s);
  Gloo backend(behind, 0, 1, options);
  gloo::rendezvous::Store& store = *backend._getStore();
  using Bytes = std::vector<char>;

  store.set("a", {'1'});
  store.append("a", {'2'});
  EXPECT_EQ(behind->get_to_str("a"), "12");
  EXPECT_EQ(store.add("a", 30), 42);
  store.multi_set({"b", "c"}, {{'x'}, {'y'}});
  EXPECT_EQ(store.get("b"), Bytes{'x'});
  EXPECT_EQ(store.wait_get("c", 1s), Bytes{'y'});
  EXPECT_THAT(store.multi_get({"c", "b"}), testing::ElementsAre(Bytes{'y'}, Bytes{'x'}));
  EXPECT_TRUE(store.has_v2_support());
  store.wait({"a", "b"});
  EXPECT_ANY_THROW(store.wait({"missing"}, 1ms));
  // The member lies behind the declared base, which has only its table.
  EXPECT_EQ(static_cast<Gloo::GlooStore&>(store)._getStore(), behind);
}

}  // namespace
}  // namespace assumptions
