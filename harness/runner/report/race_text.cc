#include "harness/runner/report/race_text.h"

#include <algorithm>

namespace ranktest::internal {
namespace {

std::string Padded(const std::string& text, const std::string& other) {
  return text + std::string(std::max(text.size(), other.size()) - text.size() + 2, ' ');
}

std::string UseRow(const MemoryUse& use, const MemoryUse& other, const std::string& site) {
  const std::string line =
      use.line + (use.line.empty() || site.empty() ? "" : ", launched at ") + site;
  const std::string row =
      Padded(use.stream, other.stream) + (use.write ? "writes  " : "reads   ") +
      Padded(use.op, other.op) + line +
      (use.thread.empty() ? "" : (line.empty() ? "on " : ", on ") + use.thread) +
      (use.range.empty() ? "" : ", in \"" + use.range + "\"");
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

std::string DescribeRaceWithMpi(const BadAccess& access, const std::string& on,
                                const std::string& uses, const std::string& before) {
  if (access.earlier.stream == kMpiStream) {
    return "Race: " + on + "the buffer of " + access.earlier.op + " is used before its wait.\n" +
           uses + "Complete the request" + before;
  }
  return "Race: " + on + access.later.op + " gets " + access.memory + " while " +
         access.earlier.stream + " may still use that memory.\n" + uses +
         "MPI waits for no stream. Synchronize " + access.earlier.stream + before;
}

std::string HowToKeep(const MemoryUse& earlier, const MemoryUse& later) {
  if (later.stream == kTheHost)
    return "Keep the pinned tensor until its copy has ended, or synchronize " + earlier.stream;
  return "Call record_stream() on the freed tensor with " +
         (earlier.by_group ? "the stream that has waited for the " + earlier.op : earlier.stream) +
         ", or make " + later.stream + " wait for that stream";
}

}  // namespace

std::string DescribeBadAccess(const BadAccess& access, const RankSet& ranks,
                              const std::function<std::string(int site)>& line_of) {
  const auto& [kind, memory, earlier, later, failures_before] = access;
  const std::string on = "on " + NameRanks(ranks) + ", ";
  std::string uses =
      UseRow(earlier, later, line_of(earlier.site)) + UseRow(later, earlier, line_of(later.site));
  std::set<std::string> origins;
  for (const MemoryUse* use : {&earlier, &later}) {
    if (const std::string line = line_of(use->stream_site); !line.empty())
      origins.insert(use->stream + " is from " + line);
  }
  if (!origins.empty()) uses += "  (" + Join({origins.begin(), origins.end()}, "; ") + ")\n";
  const std::string before =
      line_of(later.site).empty() ? " first." : " before " + line_of(later.site) + ".";
  if ((earlier.stream == kMpiStream || later.stream == kMpiStream) &&
      kind <= BadAccess::Kind::kRaceWithHost)
    return DescribeRaceWithMpi(access, on, uses, before);
  // That of a group's call is about what it should have waited for, and any other about what
  // follows.
  std::string own = earlier.by_group ? "" : earlier.advice;
  if (own.empty() && later.by_group) own = later.advice;
  const auto advise = [&](const std::string& usual) {
    return uses + (own.empty() ? usual + before : own);
  };
  const std::string for_lines =
      later.line.empty() ? " With -lineinfo, this report has the kernel's lines." : "";
  switch (kind) {
    case BadAccess::Kind::kRace:
      return "Race: " + on + "two streams use " + memory + " with nothing to order them.\n" +
             advise(HowToOrder(earlier, later));
    case BadAccess::Kind::kRaceWithHost:
      return "Race: " + on + "the host uses " + memory + " while " +
             (earlier.op == "aten::copy_" ? "a non_blocking copy" : earlier.op) +
             " may still be running.\n" + advise("Synchronize " + earlier.stream);
    case BadAccess::Kind::kReuse:
      return "Race: " + on + "a tensor was freed while " + earlier.stream +
             " may still use it, and the allocator may give its memory to " + memory + ".\n" +
             advise(HowToKeep(earlier, later));
    case BadAccess::Kind::kRecycled:
      return "Race: " + on + "a new " + memory + " may get the memory of a freed tensor that " +
             earlier.stream + " still uses.\n" +
             advise("Allocate it with " + later.stream + " current, or make that wait for " +
                    earlier.stream);
    case BadAccess::Kind::kInBlock:
      if (!own.empty())
        return "Race: " + on + memory + " is used while a copy " + (earlier.write ? "to" : "of") +
               " it may still run.\n" + uses + own;
      return "Race: " + on + "two threads use " + memory + " with no barrier between them.\n" +
             uses + "Put a __syncthreads() between the two, or within a warp a __syncwarp()." +
             for_lines;
    case BadAccess::Kind::kInGrid:
      return "Race: " + on + "two blocks of one launch use " + memory + ".\n" + uses +
             "Blocks run in any order. Use atomics for both, write to memory that no other block "
             "uses, or make two launches. A lock or a flag needs a __threadfence() too." +
             for_lines;
    case BadAccess::Kind::kPossible:
      break;
  }
  return "Possible race: " + on + "a kernel was given " + memory +
         ", and nothing orders it with a write there. Which bytes a kernel reads is not known.\n" +
         advise("If the kernel reads any of the written bytes, this is a race.\n" +
                HowToOrder(earlier, later));
}

}  // namespace ranktest::internal
