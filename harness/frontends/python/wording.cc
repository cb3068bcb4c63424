#include "harness/frontends/python/wording.h"

#include <array>

#include "harness/support/base/text.h"

namespace ranktest::internal::python {
namespace {

// Of a race between two ops on one line. The frames of libraries are not shown.
std::string PlaceOfBothUses(const std::vector<std::string>& lines) {
  if (lines.size() < 3 || !lines[0].starts_with("Race: ")) return "";
  const auto place = [](const std::string& row) { return row.substr(row.rfind(' ') + 1); };
  const bool is_same = place(lines[1]) == place(lines[2]) && Contains(place(lines[1]), ".py:");
  return is_same ? place(lines[1]) : "";
}

}  // namespace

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
      {"at::kByte", "torch.uint8"},
      {"Work::wait", "wait()"},
      {"on another GPU than before", "on another GPU than the one to which it is bound"},
      {"Give a group tensors of one GPU on each rank, and give barrier() its device_ids.",
       "Call torch.cuda.set_device() with LOCAL_RANK first, or give init_process_group() a "
       "device_id. Then give the group only tensors of that GPU."},
      {"passes a unique id that has made a communicator already. Each needs its own.",
       "makes another group than its peers. All ranks must call new_group(), in one order."},
      {"Give each group a PrefixStore with a prefix of its own.",
       "Give each process a rank of its own, and each group a PrefixStore of its own."},
      {"in SetUpTestSuite()", "in the import of the tests"},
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
  if (const std::string place = PlaceOfBothUses(lines); !place.empty()) {
    lines.push_back(
        "If both are within one call of a library's, the bug may be the library's.\nThen "
        "give --ranktest_suppressions a file with the line race:" +
        place);
  }
  return Join(lines, "\n");
}

}  // namespace ranktest::internal::python
