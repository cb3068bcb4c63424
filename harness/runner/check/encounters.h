// Notes the collectives to which ranks come by different ways. It sees only addresses, so whether
// their lines differ too is left to the report.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "harness/runner/check/group_ledger.h"
#include "harness/runner/verdict/finding.h"

namespace ranktest::internal {

class Encounters {
 public:
  void AddSite(int rank, const SiteSeen& site);
  // Takes the calls that a ledger has completed, of which those of one collective stand together.
  void Add(const GroupLedger& group, const std::vector<Recorded>& completed);

  // The first of each kind, in order. `describe` makes a call's column.
  std::vector<Encounter> List(const std::function<RankCalls(const Recorded&)>& describe) const;
  // The same for calls of any ranks that have one stack.
  int PlaceOf(const Recorded& recorded) const;

 private:
  struct Noted {
    const GroupLedger* group;
    std::uint64_t round;
    Recorded first;
    Recorded second;
  };
  struct Progress {
    std::uint64_t rounds = 0;
    std::uint64_t last_in_step = 0;
  };

  std::map<std::string, int> place_numbers_;
  std::map<std::pair<int, int>, int> places_;  // By rank and site.
  std::map<const GroupLedger*, Progress> progress_;
  std::multimap<std::pair<int, int>, std::size_t> by_places_;
  std::vector<Noted> noted_;
};

}  // namespace ranktest::internal
