// What a test can ask about the rank that it runs on. Outside a rank, all but InRank() throw
// std::logic_error with an explanation.
#pragma once

#include <cstdint>
#include <filesystem>
#include <iosfwd>
#include <string>
#include <vector>

namespace ranktest {

namespace detail {

// As a default argument, the place of the call. It needs no debug information.
struct Here {
  explicit Here(const char* file = __builtin_FILE(), int line = __builtin_LINE())
      : file(file), line(line) {}
  const char* file;
  int line;
};

}  // namespace detail

// False in the supervisor, where plain tests run, and where SetUpTestSuite() and global
// Environments run as well as on the ranks.
bool InRank();

int Rank();
int WorldSize();
int LocalRank();
int LocalWorldSize();
int NodeRank();
// From 0, in a test with Stages(). In any other it is 0.
int Stage();

// A folder that is empty when the case starts, common to its ranks and stages, and removed after
// it.
std::filesystem::path SharedDir();

// Returns once every rank has called it. It needs no group.
void Barrier(detail::Here here = detail::Here());

struct CallRecord {
  std::string kind;  // The method's name, such as "allreduce".
  // Of the tensors that the rank passed in; where it passed none, of those that it received.
  std::vector<std::vector<std::int64_t>> shapes;
  std::int64_t bytes = 0;

  auto operator<=>(const CallRecord&) const = default;
};
std::ostream& operator<<(std::ostream& out, const CallRecord& call);

// The calls that this rank has made on all its groups so far, in order.
std::vector<CallRecord> Calls();

}  // namespace ranktest
