#include "harness/support/stacks/script_frames.h"

#include <algorithm>
#include <array>
#include <charconv>

namespace ranktest::internal {
namespace {

// A line is one of these, the line's number, a space, the function, a tab and the file.
constexpr char kOfUser = '@';
constexpr char kOfLibrary = '%';

}  // namespace

Addresses StackToShow(const Addresses& native) {
  if (TheInterpreter().stack == nullptr) return native;
  const Addresses script = TheInterpreter().stack();
  return script.size > 0 ? script : native;
}

void AppendScriptFrame(const ScriptFrame& frame, std::size_t limit, std::string& out) {
  std::array<char, 16> digits{};
  if (out.size() + digits.size() + frame.function.size() + frame.file.size() > limit) return;
  char* const last = std::to_chars(digits.data(), digits.data() + digits.size(), frame.line).ptr;
  const auto begin = std::ssize(out);
  out += frame.is_library ? kOfLibrary : kOfUser;
  out.append(digits.data(), static_cast<std::size_t>(last - digits.data()));
  out.append(" ").append(frame.function).append("\t").append(frame.file);
  std::replace(out.begin() + begin, out.end(), '\n', ' ');
  out += '\n';
}

std::optional<Frame> ReadScriptFrame(const std::string& line) {
  const std::size_t space = line.find(' ');
  const std::size_t tab = line.find('\t', space);
  if (tab == std::string::npos || (line[0] != kOfUser && line[0] != kOfLibrary))
    return std::nullopt;
  Frame frame{"", "", line.substr(space + 1, tab - space - 1), line.substr(tab + 1)};
  std::from_chars(line.data() + 1, line.data() + space, frame.line);
  frame.code = line[0] == kOfUser ? Frame::Code::kScript : Frame::Code::kScriptOfLibrary;
  return frame;
}

}  // namespace ranktest::internal
