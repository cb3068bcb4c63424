// What every cell of the shell starts with.
#pragma once

#include <iostream>
#include <memory>
#include <string>
#include <tuple>

#include <ranktest/gpu.h>
#include <ranktest/torch.h>
#include <torch/torch.h>

// NOLINTBEGIN(misc-unused-using-decls): they spare typing.
using ranktest::Barrier, ranktest::Device, ranktest::Group, ranktest::NewGroup, ranktest::Rank,
    ranktest::SharedDir, ranktest::Store, ranktest::TensorEq, ranktest::TensorNear,
    ranktest::WorldSize;
// NOLINTEND(misc-unused-using-decls)

namespace ranktest::detail {

// Variables are numbered over all cells. The address is null on a rank that has not made that one.
void KeepVariable(int number, const volatile void* address);
void* KeptVariable(int number);

// `expression, ShowValue()` makes that the cell's value, unless it is void or a stream.
struct ShowValue {};
void SetCellValue(std::string text);

template <typename T>
void operator,(const T& value, ShowValue /*show*/) {
  if constexpr (!std::is_base_of_v<std::ios_base, T>) SetCellValue(testing::PrintToString(value));
}

}  // namespace ranktest::detail
