// Brings together the members of groups that the program makes itself. They know only a key and
// their own number, so any rank may turn out to hold any member.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "harness/runner/check/group_ledger.h"

namespace ranktest::internal {

class Meetings {
 public:
  // If this was the last, returns the calls of all members, in their order.
  std::vector<Recorded> Add(const Recorded& recorded);

  // Ends the meetings for which one of the calls satisfies this, and returns their calls.
  std::vector<Recorded> Dissolve(const std::function<bool(const Recorded&)>& is_in_vain);

  // Null unless that call still waits for other members.
  const Recorded* FindOpen(int rank, std::uint64_t number) const;
  const Recorded* FindWaiting(const std::string& key, int member) const;
  // For an open call: who waits for which members.
  std::string Explain(const Recorded& recorded) const;

  const std::optional<Mismatch>& mismatch() const { return mismatch_; }

 private:
  using Members = std::map<int, Recorded>;

  void Refuse(const Recorded& first, const Recorded& second, const std::string& text);

  std::map<std::string, Members> open_;
  std::set<std::string> over_;
  std::vector<Recorded> refused_;
  std::optional<Mismatch> mismatch_;
};

}  // namespace ranktest::internal
