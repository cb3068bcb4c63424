// Turns sites and stacks into the user's files and lines.
#pragma once

#include <string>

#include "harness/runner/report/case_record.h"

namespace ranktest::internal {

struct Place {
  std::string file;  // Empty without debug information.
  int line = 0;
  std::string label;  // "name.cc:41", or else a function or an address. Empty if nothing is known.
  std::string function{};

  bool operator==(const Place& other) const { return file == other.file && label == other.label; }
};

class Places {
 public:
  Places(const CaseRecord& record, const SymbolTable& symbols)
      : record_(record), symbols_(symbols) {}

  // The innermost frame of the user's.
  Place OfStack(const RawStack& stack) const;
  Place OfSite(int rank, int site) const;
  // All frames of the user's, innermost first.
  std::vector<Place> WayTo(int rank, int site) const;

  // One line per frame of the user's, and one for each stretch of library frames within them.
  // Empty if the stack has none of the user's, unless `even_if_library`.
  std::string ShowStack(const RawStack& stack, bool even_if_library) const;

 private:
  const std::vector<Frame>& Frames(const RawStack& stack) const;

  const CaseRecord& record_;
  const SymbolTable& symbols_;
};

}  // namespace ranktest::internal
