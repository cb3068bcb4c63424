#include "harness/runner/report/rerun.h"

#include <algorithm>

#include "harness/runner/report/printable.h"

namespace ranktest::internal {
Rerun::Rerun(const CaseSpec& spec, const Settings& settings, std::vector<std::string> words,
             const std::string& start_dir, const std::vector<std::string>& program) {
  // A bare --ranktest is no setting, but what turns a front end on.
  std::erase_if(words,
                [](const auto& word) { return IsRanktestFlag(word) && word != "--ranktest"; });
  words.insert(words.end(), settings.given.begin(), settings.given.end());
  if (spec.jitter) words.push_back("--ranktest_jitter=" + std::to_string(spec.jitter_seed));
  if (IsScheduled(spec)) words.push_back("--ranktest_schedule=" + TokenOf(spec.schedule));
  if (spec.at_call > 0) words.push_back("--ranktest_at_call=" + std::to_string(spec.at_call));
  for (std::string& word : words) word = ShellQuote(word);
  words_ = Join(words, " ");
  for (const std::string& word : program) program_ += " " + ShellQuote(word);
  // Whoever pastes it is not in the folder that ctest chose.
  if (settings.ctest_case) folder_ = ShellQuote(start_dir);
}

std::string Rerun::Command(const std::string& flag) const {
  const std::string command = (flag.empty() ? words_ : words_ + " " + flag) + program_;
  return folder_.empty() ? command : "(cd " + folder_ + " && " + command + ")";
}

}  // namespace ranktest::internal
