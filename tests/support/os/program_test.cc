#include "harness/support/os/program.h"

#include <fcntl.h>

#include <fstream>

#include <gmock/gmock.h>

#include "harness/support/os/descriptor.h"
#include "harness/support/os/scratch_dir.h"

namespace ranktest::internal {
namespace {

using std::chrono::minutes;

TEST(Program, GetsItsWordsAndNoDescriptorOfOurs) {
  const Descriptor open_on_exec(fcntl(STDERR_FILENO, F_DUPFD, 100));
  const std::string script = R"(echo "$0|$PWD|$HOME" >&2; test -e /dev/fd/$1 && echo leaked)";
  EXPECT_EQ(
      OutputOf("/bin/sh", {"-c", script, "a 'b'", std::to_string(open_on_exec.get())}, minutes(1)),
      "a 'b'|/|\n");
}

TEST(Program, OneThatCannotStartSaysWhy) {
  EXPECT_THAT([] { OutputOf("/no/such", {}, minutes(1)); },
              testing::ThrowsMessage<std::runtime_error>(
                  "cannot start /no/such: No such file or directory"));
  EXPECT_THAT([] { StartProgram({"/bin/sh", {}, {}, "/dev/null", STDIN_FILENO, STDERR_FILENO}); },
              testing::ThrowsMessage<std::runtime_error>("cannot start /bin/sh: Not a directory"));
}

TEST(Program, OnlyAFileThatMayBeRunIsFound) {
  const ScratchDir folder;
  std::ofstream(folder.path() / "text") << "text\n";
  EXPECT_EQ(FindProgram(folder.path()), "");
  EXPECT_EQ(FindProgram(folder.path() / "text"), "");
  EXPECT_EQ(FindProgram("no such program"), "");
  EXPECT_THAT(FindProgram("sh"), testing::EndsWith("/sh"));
}

}  // namespace
}  // namespace ranktest::internal
