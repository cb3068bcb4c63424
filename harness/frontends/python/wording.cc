#include "harness/frontends/python/wording.h"

#include <array>

#include "harness/support/base/text.h"

namespace ranktest::internal::python {

std::string InPythonsWords(const std::string& message) {
  constexpr auto kWords = std::to_array<std::pair<std::string_view, std::string_view>>({
      {"its Work, use its future, or set asyncOp = false",
       "its handle, use its future, or leave out async_op"},
      {"the Work of", "the handle of"},
      {"asyncOp = false", "async_op=False"},
      {"between startCoalescing() and endCoalescing()", "in one batch_isend_irecv()"},
      {" If the test is for Gloo alone, say Backends(\"gloo\").", ""},
      {"std::vector<at::Tensor>(n, tensor)", "[tensor] * n"},
      {"c10d::PrefixStore", "PrefixStore"},
      {"torch::autograd::Function", "torch.autograd.Function"},
      {"EXPECT_SAME_ON_ALL_RANKS", "assert_same_on_all_ranks"},
      {"Barrier()", "barrier()"},
      {"its Timeout()", "the timeout of its mark,"},
  });
  std::vector<std::string> lines = Split(message, '\n');
  std::erase_if(lines, [](const std::string& line) {
    return line.starts_with("ranktest has not seen the end of the program");
  });
  for (std::string& line : lines) {
    for (const auto& [cpp, python] : kWords) line = ReplaceAll(line, cpp, python);
    const bool orders_streams = line.starts_with("Make ") || Contains(line, ", or make ");
    if (orders_streams && Contains(line, " wait for ") && line.ends_with('.'))
      line.insert(line.size() - 1, ", with wait_stream()");
  }
  return Join(lines, "\n");
}

}  // namespace ranktest::internal::python
