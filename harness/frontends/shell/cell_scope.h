// What earlier cells have defined, and the source that gives it to the next.
//
// Each piece of a cell gets a namespace within that of the one before, so a name can be defined
// again. A variable is a static one of the piece's function. Later pieces bind a reference to it,
// and take its type from a copy of its declaration that is never run.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "harness/frontends/shell/cell_parser.h"
#include "harness/support/base/text.h"

namespace ranktest::internal {

// As much of a cell as one shared object can hold: definitions, and then what is to run.
struct Piece {
  int number = 0;
  int first_variable = 0;
  std::vector<CellPart> parts;
  std::map<int, int> made{};  // By rank: how many of its variables exist there.

  std::string entry() const { return "RanktestCell" + std::to_string(number); }
  int CountVariables() const;
};

class CellScope {
 public:
  // `prelude` is the line with which every source starts.
  explicit CellScope(std::string prelude) : prelude_(std::move(prelude)) {}

  // For ParseCell(). The `hidden` names are left out.
  std::string Context(const std::set<std::string>& hidden) const;
  std::set<std::string> Names() const;

  std::vector<Piece> Cut(std::vector<CellPart> parts);
  std::string SourceOf(const Piece& piece) const;
  // Keeps its definitions, and the variables that some rank has made.
  void Add(Piece piece);

  // Why the parts cannot run on these ranks, or nothing.
  std::string Obstacle(const std::vector<CellPart>& parts, const RankSet& ranks) const;
  // For new ranks. Returns the names that go: the variables, and what needs them.
  std::vector<std::string> DropVariables();
  void Forget() { pieces_.clear(); }

 private:
  struct Meaning {
    std::string scope;
    bool is_namespace = false;
    bool is_variable = false;
    RankSet ranks;  // Of a variable.
  };

  std::map<std::string, Meaning> Meanings() const;
  // With its namespaces left open.
  std::string Preamble(const std::vector<CellPart>& more_includes) const;

  std::string prelude_;
  std::vector<Piece> pieces_;
  int pieces_cut_ = 0;
  int variables_ = 0;
};

// Takes the pieces' namespaces and functions out of a message.
std::string WithoutCellScopes(const std::string& text);

}  // namespace ranktest::internal
