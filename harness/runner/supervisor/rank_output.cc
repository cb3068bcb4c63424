#include "harness/runner/supervisor/rank_output.h"

#include <cstdio>
#include <fstream>

#include "harness/runner/report/github.h"
#include "harness/runner/report/printable.h"
#include "harness/support/base/limits.h"
#include "harness/support/os/descriptor.h"

namespace ranktest::internal {
namespace {

constexpr std::size_t kHalf = kMaxOutputBytes / 2;

// The line in which a sanitizer sums up why the process failed.
std::string Headline(const std::string& output) {
  for (const std::string& line : Split(output, '\n')) {
    if ((line.starts_with("SUMMARY: ") && Contains(line, "Sanitizer: ")) ||
        Contains(line, ": runtime error: ")) {
      return line;
    }
  }
  return "";
}

// Some versions of Gloo print this for each group.
std::string WithoutGloosGreeting(const std::string& output) {
  std::vector<std::string> lines = Split(output, '\n');
  std::erase_if(lines, [](const std::string& line) {
    return line.starts_with("[Gloo] Rank ") && Contains(line, "Expected number of connected peer");
  });
  return Join(lines, "\n");
}

}  // namespace

RankOutput::RankOutput(const Settings& settings, const CaseSpec& spec, const std::string& file_stem)
    : settings_(settings),
      live_label_(settings.jobs == 1 ? "" : spec.name + " "),
      streams_(static_cast<std::size_t>(spec.world_size)) {
  if (settings.log_dir.empty()) return;
  log_stem_ = std::filesystem::path(settings.log_dir) / file_stem;
  for (int rank = 0; rank < spec.world_size; ++rank) Log(rank, "", true);
}

bool RankOutput::Shown(int rank) const {
  return settings_.output_ranks.empty() || settings_.output_ranks.contains(rank);
}

void RankOutput::Add(int rank, const Event& event) {
  if (const auto* printed = std::get_if<Printed>(&event)) {
    Stream& stream = streams_.at(static_cast<std::size_t>(rank));
    Keep(stream, printed->bytes);
    if (settings_.output == OutputMode::kAll && Shown(rank)) ShowLive(rank, stream, printed->bytes);
    Log(rank, printed->bytes);
  } else if (const auto* exited = std::get_if<Exited>(&event)) {
    streams_.at(static_cast<std::size_t>(rank)).has_exited_badly = exited->status != 0;
  } else if (std::holds_alternative<PartEnded>(event)) {
    if (Stream& stream = streams_.at(static_cast<std::size_t>(rank)); !stream.line.empty())
      ShowLive(rank, stream, "\n");
  } else if (const auto* failed = std::get_if<Failed>(&event);
             failed != nullptr && !log_stem_.empty()) {
    Log(rank,
        failed->file + ":" + std::to_string(failed->line) + ": Failure\n" + failed->message + "\n");
  }
}

void RankOutput::Keep(Stream& stream, std::string_view bytes) {
  stream.size += bytes.size();
  const std::string_view for_head = bytes.substr(0, kHalf - stream.head.size());
  stream.head += for_head;
  bytes.remove_prefix(for_head.size());
  stream.tail += bytes.substr(bytes.size() - std::min(bytes.size(), kHalf));
  if (stream.tail.size() > 2 * kHalf) stream.tail.erase(0, stream.tail.size() - kHalf);
}

void RankOutput::ShowLive(int rank, Stream& stream, std::string_view bytes) const {
  stream.line += bytes;
  const std::size_t whole = stream.line.size() > kMaxOutputBytes && !Contains(stream.line, "\n")
                                ? stream.line.size()
                                : stream.line.rfind('\n') + 1;
  if (whole == 0) return;
  std::string text = WithoutGloosGreeting(stream.line.substr(0, whole));
  stream.line.erase(0, whole);
  if (text.empty()) return;
  text = PrefixLines(text, "[" + live_label_ + NameRanks({rank}) + "] ");
  if (!settings_.github_workspace.empty()) text = WithoutWorkflowCommands(text);
  std::fwrite(text.data(), 1, text.size(), stdout);
  std::fflush(stdout);
}

std::string RankOutput::LogPath(const std::string& rank) const {
  return log_stem_.string() + ".rank" + rank + ".log";
}

// Opened each time, so that a thousand ranks do not take a thousand descriptors.
void RankOutput::Log(int rank, std::string_view bytes, bool start_afresh) {
  if (log_stem_.empty()) return;
  const std::string path = LogPath(std::to_string(rank));
  std::ofstream file(path, std::ios::binary | (start_afresh ? std::ios::trunc : std::ios::app));
  if (file << bytes << std::flush) return;
  log_stem_.clear();
  ThrowErrno("write the log " + path);
}

void RankOutput::Close(CaseRecord& record) {
  for (int rank = 0; Stream& stream : streams_) {
    if (!stream.line.empty()) ShowLive(rank, stream, "\n");
    if (stream.tail.size() > kHalf) stream.tail.erase(0, stream.tail.size() - kHalf);
    const std::uint64_t left_out = stream.size - stream.head.size() - stream.tail.size();
    std::string text = WithoutGloosGreeting(
        stream.head + (left_out > 0 ? OmissionLine(left_out) : "") + stream.tail);
    if (stream.has_exited_badly) record.output_before_bad_exit[rank] = text;
    if (std::string headline = Headline(text); !headline.empty())
      record.death_hints[rank] = std::move(headline);
    if (settings_.output == OutputMode::kFailed && Shown(rank) && !text.empty())
      record.output[rank] = std::move(text);
    ++rank;
  }
  if (!log_stem_.empty()) record.logs = LogPath("*");
}

}  // namespace ranktest::internal
