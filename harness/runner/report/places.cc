#include "harness/runner/report/places.h"

#include <algorithm>
#include <array>
#include <span>
#include <string_view>
#include <utility>

#include "harness/support/base/text.h"

namespace ranktest::internal {
namespace {

std::string BaseName(const std::string& path) { return path.substr(path.rfind('/') + 1); }

std::string NameOf(const Frame& frame) {
  if (frame.code != Frame::Code::kNative) return frame.function;
  if (!frame.function.empty()) return ShortFunctionName(frame.function);
  return BaseName(frame.module) + "+0x" + frame.offset;
}

Place PlaceAt(const std::string& file, int line) {
  return {file, line, BaseName(file) + ":" + std::to_string(line)};
}

// A method of a class that the harness derives from one of c10d's is known by c10d's name.
std::string PublicName(const std::string& function) {
  std::string name = ShortFunctionName(function);
  if (Contains(function, "WatchedStore<c10d::TCPStore>"))
    name = ReplaceAll(name, "ranktest::internal::WatchedStore", "c10d::TCPStore");
  constexpr auto kBases = std::to_array<std::pair<std::string_view, std::string_view>>(
      {{"ranktest::internal::RecordedWork::wait", "c10d::Work::wait"},
       {"c10d::emulated::", "c10d::"},
       {"ranktest::internal::WokenFileStore::", "c10d::FileStore::"},
       {"ranktest::internal::WatchedStore::", "c10d::FileStore::"}});
  for (const auto& [own, base] : kBases) {
    if (name.starts_with(own)) return std::string(base) + name.substr(own.size());
  }
  return name;
}

// Named after the outermost frame, which is what the user's code called. The frames within it
// vary from moment to moment, and would keep equal stacks apart.
std::string Fold(std::span<const Frame> frames) {
  if (frames.back().code != Frame::Code::kNative) return "(in " + frames.back().function + ")";
  for (std::size_t i = frames.size(); i-- > 0;) {
    const std::string name = PublicName(frames[i].function);
    // A function that is local to its file may have lost its namespace.
    const bool is_local = IsHarnessFrame(frames[i]) && !Contains(name, "::") &&
                          !IsOfAnEmulatedLibrary(name) && name != "exit";
    if (!name.empty() && !is_local && !name.starts_with("ranktest::internal::") &&
        !name.starts_with("ranktest::detail::")) {
      return "(in " + name + ")";
    }
  }
  return "(in " + BaseName(frames.back().module) + ")";
}

}  // namespace

const std::vector<Frame>& Places::Frames(const RawStack& stack) const {
  static const std::vector<Frame> none;
  const auto found = symbols_.find(stack);
  return found == symbols_.end() ? none : found->second;
}

Place Places::OfStack(const RawStack& stack) const {
  const std::vector<Frame>& frames = Frames(stack);
  auto frame = std::ranges::find_if_not(frames, IsLibraryFrame);
  if (frame != frames.begin() && frame != frames.end() && IsKernelOfStub(*frame, frame[-1]))
    frame = std::find_if_not(frame + 1, frames.end(), IsLibraryFrame);
  if (frame == frames.end()) return {};
  return frame->line > 0 ? PlaceAt(frame->file, frame->line) : Place{"", 0, NameOf(*frame)};
}

Place Places::OfSite(int rank, int site) const {
  const auto found = record_.sites.find({rank, site});
  if (found == record_.sites.end()) return {};
  const SiteSeen& seen = found->second;
  return seen.line > 0 ? PlaceAt(seen.file, seen.line) : OfStack(seen.stack);
}

std::vector<Place> Places::WayTo(int rank, int site) const {
  const auto found = record_.sites.find({rank, site});
  if (found == record_.sites.end()) return {};
  if (found->second.line > 0) return {OfSite(rank, site)};
  std::vector<Place> way;
  for (const Frame& frame : Frames(found->second.stack)) {
    if (IsLibraryFrame(frame)) continue;
    Place place = frame.line > 0 ? PlaceAt(frame.file, frame.line) : Place{"", 0, NameOf(frame)};
    if (frame.line > 0) place.function = NameOf(frame);
    if (way.empty() || way.back() != place) way.push_back(std::move(place));
  }
  return way;
}

std::string Places::ShowStack(const RawStack& stack, bool even_if_library) const {
  const std::vector<Frame>& frames = Frames(stack);
  std::vector<std::string> lines;
  auto stretch = frames.begin();
  for (auto frame = frames.begin(); frame != frames.end(); ++frame) {
    if (IsLibraryFrame(*frame)) continue;
    // The harness's own way of noting a throw says nothing. Not every addr2line gives it that name.
    if (stretch != frame && frame[-1].function != "__cxa_throw" &&
        !frame[-1].file.ends_with("/stacks/throws.cc"))
      lines.push_back(Fold({stretch, frame}));
    stretch = frame + 1;
    lines.push_back(NameOf(*frame));
    if (frame->line > 0) lines.back() += "  " + frame->file + ":" + std::to_string(frame->line);
  }
  if (lines.empty() && even_if_library && !frames.empty()) {
    const auto named =
        std::ranges::find_if(frames, [](const Frame& f) { return !f.function.empty(); });
    lines.push_back(Fold({frames.begin(), named == frames.end() ? named : named + 1}));
  }

  std::string text;
  for (auto line = lines.begin(); line != lines.end();) {
    const auto next =
        std::find_if(line, lines.end(), [&](const std::string& l) { return l != *line; });
    text += *line + (next - line > 1 ? "  (" + std::to_string(next - line) + " times)\n" : "\n");
    line = next;
  }
  return text;
}

}  // namespace ranktest::internal
