#include "harness/runner/report/github.h"

#include <algorithm>

#include "harness/support/base/text.h"

namespace ranktest::internal {

namespace {

std::string EscapeData(const std::string& text) {
  return ReplaceAll(ReplaceAll(ReplaceAll(text, "%", "%25"), "\r", "%0D"), "\n", "%0A");
}

std::string EscapeProperty(const std::string& text) {
  return ReplaceAll(ReplaceAll(EscapeData(text), ":", "%3A"), ",", "%2C");
}

}  // namespace

std::string Annotation(const std::string& case_name, const Part& part,
                       const std::string& workspace) {
  const std::string file =
      part.file.starts_with(workspace) ? part.file.substr(workspace.size()) : part.file;
  return "::error file=" + EscapeProperty(file) + ",line=" + std::to_string(part.line) +
         ",title=" + EscapeProperty(case_name) + "::" + EscapeData(part.message) + "\n";
}

std::string WithoutWorkflowCommands(const std::string& text) {
  // The old form counts anywhere in a line, and the new one after any white space, Unicode's
  // included.
  std::string safe = ReplaceAll(text, "##[", "## [");
  bool at_start = true;
  for (std::size_t i = 0; i < safe.size(); ++i) {
    if (at_start && safe.compare(i, 2, "::") == 0) safe.insert(i + 1, " ");
    const auto byte = static_cast<unsigned char>(safe[i]);
    at_start = byte == '\n' || byte == '\r' || (at_start && (byte <= ' ' || byte >= 0x80));
  }
  return safe;
}

}  // namespace ranktest::internal
