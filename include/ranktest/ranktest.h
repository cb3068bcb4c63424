// Tests that run on several ranks. This header includes nothing of libtorch; for the group, the
// store and the tensor matchers, add <ranktest/torch.h>.
//
//   DIST_TEST(Workers, KnowTheirPlace, WorldSizes(2, 4), Timeout(10s)) {
//     EXPECT_LT(ranktest::Rank(), ranktest::WorldSize());
//   }
#pragma once

#include <gtest/gtest.h>
#include <ranktest/context.h>
#include <ranktest/detail/registration.h>
#include <ranktest/detail/value_writer.h>
#include <ranktest/options.h>

// Like TEST. The cases are named Suite.Name/ws2 and so on.
#define DIST_TEST(suite, name, ...) \
  RANKTEST_DEFINE_(suite, name, ::testing::Test, ::ranktest::detail::DefinePlain, __VA_ARGS__)

// Like TEST_F. The fixture is constructed on the ranks only.
#define DIST_TEST_F(fixture, name, ...) \
  RANKTEST_DEFINE_(fixture, name, fixture, ::ranktest::detail::DefinePlain, __VA_ARGS__)

// Like TEST_P, with INSTANTIATE_TEST_SUITE_P. The cases are named Prefix/Fixture.Name/ws2/0.
#define DIST_TEST_P(fixture, name, ...) \
  RANKTEST_DEFINE_(fixture, name, fixture, ::ranktest::detail::DefineParameterized, __VA_ARGS__)

// Like TYPED_TEST, with TYPED_TEST_SUITE. The cases are named Fixture/0.Name/ws2.
#define DIST_TYPED_TEST(fixture, name, ...) RANKTEST_DEFINE_TYPED_(fixture, name, __VA_ARGS__)

// Fails the case unless every rank reaches this line with exactly the same value. It takes
// numbers, enumerations, strings, tensors, types with their own PrintTo or operator<<, and ranges,
// tuples and optionals of these. It does not wait for the other ranks. A message may be streamed
// into it.
#define EXPECT_SAME_ON_ALL_RANKS(...) \
  ::ranktest::detail::ValueWriter(__FILE__, __LINE__, #__VA_ARGS__).Take((__VA_ARGS__))
