// Takes what the ranks of a case print: keeps its head and tail, shows it live, and logs it whole.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "harness/runner/report/case_record.h"

namespace ranktest::internal {

class RankOutput {
 public:
  // `file_stem` names the logs. This and Add throw std::system_error if a log cannot be written.
  RankOutput(const Settings& settings, const CaseSpec& spec, const std::string& file_stem);

  void Add(int rank, const Event& event);
  void Close(CaseRecord& record);

 private:
  struct Stream {
    std::string head;
    std::string tail;
    std::uint64_t size = 0;
    std::string line;  // In live output, the one that has not ended yet.
    bool has_exited_badly = false;
  };

  bool Shown(int rank) const;
  static void Keep(Stream& stream, std::string_view bytes);
  void ShowLive(int rank, Stream& stream, std::string_view bytes) const;
  std::string LogPath(const std::string& rank) const;
  void Log(int rank, std::string_view bytes, bool start_afresh = false);

  const Settings& settings_;
  std::string live_label_;  // Names the case where several may print at once.
  std::vector<Stream> streams_;
  std::filesystem::path log_stem_;  // Empty if nothing is logged.
};

}  // namespace ranktest::internal
