#include "harness/runner/report/race_text.h"

#include <algorithm>

namespace ranktest::internal {
namespace {

std::string Padded(const std::string& text, const std::string& other) {
  return text + std::string(std::max(text.size(), other.size()) - text.size() + 2, ' ');
}

std::string UseRow(const MemoryUse& use, const MemoryUse& other, const std::string& line) {
  const std::string row = Padded(use.stream, other.stream) + (use.write ? "writes  " : "reads   ") +
                          Padded(use.op, other.op) + line;
  return "  " + std::string(Trim(row)) + "\n";
}

// A group's stream waits for the current one at a call, and the current one for it at wait().
std::string HowToOrder(const MemoryUse& earlier, const MemoryUse& later) {
  if (earlier.by_group) {
    return "Call wait() on the Work of the " + earlier.op +
           (later.by_group ? "" : ", with " + later.stream + " current,");
  }
  return "Make " + (later.by_group ? "the current stream" : later.stream) + " wait for " +
         earlier.stream;
}

}  // namespace

std::string DescribeBadAccess(const BadAccess& access, const RankSet& ranks,
                              const std::string& earlier, const std::string& later) {
  const std::string on = "on " + NameRanks(ranks) + ", ";
  const std::string uses =
      UseRow(access.earlier, access.later, earlier) + UseRow(access.later, access.earlier, later);
  const std::string before = later.empty() ? " first." : " before " + later + ".";
  const std::string& first = access.earlier.stream;
  const std::string& second = access.later.stream;
  switch (access.kind) {
    case BadAccess::Kind::kRace:
      return "Race: " + on + "two streams use " + access.memory + " with nothing to order them.\n" +
             uses + HowToOrder(access.earlier, access.later) + before;
    case BadAccess::Kind::kRaceWithHost:
      return "Race: " + on + "the host uses " + access.memory + " while " +
             (access.earlier.op == "aten::copy_" ? "a non_blocking copy" : access.earlier.op) +
             " may still be running.\n" + uses + "Synchronize " + first + before;
    case BadAccess::Kind::kReuse:
      return "Race: " + on + "a tensor was freed while " + first +
             " may still use it, and the allocator may give its memory to " + access.memory +
             ".\n" + uses + "Call record_stream() on the freed tensor with " + first +
             ", or make " + second + " wait for that stream" + before;
    case BadAccess::Kind::kPossible:
      break;
  }
  return "Possible race: " + on + "a kernel was given " + access.memory +
         ", and nothing orders it with a write there. Which bytes a kernel reads is not known.\n" +
         uses + "If the kernel reads any of the written bytes, this is a race.\n" +
         HowToOrder(access.earlier, access.later) + before;
}

}  // namespace ranktest::internal
