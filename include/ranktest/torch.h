// A rank's libtorch: its process group, store and device. Outside a rank these throw
// std::logic_error with an explanation.
#pragma once

#include <ranktest/detail/groups.h>
#include <ranktest/ranktest.h>
#include <ranktest/tensor_matchers.h>

// As EXPECT_SAME_ON_ALL_RANKS and EXPECT_NEAR_ON_ALL_RANKS, among the members of a ProcessGroup or
// a backend. Several groups may pass one line. With a null group they do nothing.
#define EXPECT_SAME_IN_GROUP(group, ...)                                        \
  ::ranktest::detail::ValueWriter(__FILE__, __LINE__, #group ", " #__VA_ARGS__) \
      .Among(::ranktest::detail::MembersOf(group))                              \
      .Take((__VA_ARGS__))
#define EXPECT_NEAR_IN_GROUP(group, tensor, atol)                          \
  ::ranktest::detail::ValueWriter(__FILE__, __LINE__, #group ", " #tensor) \
      .Among(::ranktest::detail::MembersOf(group))                         \
      .TakeNear((tensor), (atol))
