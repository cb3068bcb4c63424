#include "harness/frontends/shell/cell_scope.h"

#include <algorithm>
#include <regex>

namespace ranktest::internal {
namespace {

using Kind = CellPart::Kind;

std::string ScopeOf(const Piece& piece) { return "cell_" + std::to_string(piece.number); }

std::string TextOf(const std::vector<CellPart>& parts, Kind kind) {
  std::string text;
  for (const CellPart& part : parts) {
    if (part.kind == kind) text += part.text;
  }
  return text;
}

std::string Bindings(const CellPart& part, int& number) {
  const std::string types = "RanktestTypes" + std::to_string(number);
  std::vector<std::string> addresses;
  std::string text;
  for (const std::string& name : part.names) {
    text.append("static auto& ").append(name).append(" = *static_cast<::std::tuple_element_t<");
    text.append(std::to_string(addresses.size())).append(", decltype(").append(types);
    text.append("())>>(::ranktest::detail::KeptVariable(")
        .append(std::to_string(number++))
        .append("));\n");
    addresses.push_back("::std::addressof(" + name + ")");
  }
  return "inline auto " + types + "() {\n" + part.text + "return ::std::make_tuple(" +
         Join(addresses, ", ") + ");\n}\n" + text;
}

}  // namespace

int Piece::CountVariables() const {
  std::size_t count = 0;
  for (const CellPart& part : parts) count += part.kind == Kind::kVariables ? part.names.size() : 0;
  return static_cast<int>(count);
}

std::string CellScope::Preamble(const std::vector<CellPart>& more_includes) const {
  std::string includes;
  std::string text;
  for (const Piece& piece : pieces_) {
    includes += TextOf(piece.parts, Kind::kInclude);
    text += "namespace " + ScopeOf(piece) + " {\n" + TextOf(piece.parts, Kind::kDefinition);
    for (int number = piece.first_variable; const CellPart& part : piece.parts) {
      if (part.kind == Kind::kVariables) text += Bindings(part, number);
    }
  }
  return prelude_ + includes + TextOf(more_includes, Kind::kInclude) + text;
}

std::map<std::string, CellScope::Meaning> CellScope::Meanings() const {
  std::map<std::string, Meaning> meanings;
  std::string scope;
  for (const Piece& piece : pieces_) {
    scope += ScopeOf(piece) + "::";
    for (int variables = 0; const CellPart& part : piece.parts) {
      Meaning meaning{scope, part.is_namespace, part.kind == Kind::kVariables, {}};
      if (meaning.is_variable) variables += static_cast<int>(part.names.size());
      for (const auto& [rank, made] : piece.made) {
        if (made >= variables) meaning.ranks.insert(rank);
      }
      for (const std::string& name : part.names) meanings[name] = meaning;
    }
  }
  return meanings;
}

std::set<std::string> CellScope::Names() const {
  std::set<std::string> names;
  for (const auto& [name, meaning] : Meanings()) names.insert(name);
  return names;
}

std::string CellScope::Context(const std::set<std::string>& hidden) const {
  std::string text = Preamble({}) + std::string(pieces_.size(), '}') + "\nnamespace cell_names {\n";
  for (const auto& [name, meaning] : Meanings()) {
    if (name.empty() || hidden.contains(name)) continue;
    text.append(meaning.is_namespace ? "namespace " + name + " = " : "using ")
        .append(meaning.scope)
        .append(name)
        .append(";\n");
  }
  text += "}\nusing namespace cell_names;\n";
  for (const Piece& piece : pieces_) {
    for (const CellPart& part : piece.parts) text += part.is_using_directive ? part.text : "";
  }
  return text;
}

std::vector<Piece> CellScope::Cut(std::vector<CellPart> parts) {
  std::vector<Piece> pieces;
  bool has_run = false;
  for (CellPart& part : parts) {
    const bool runs = part.kind == Kind::kVariables || part.kind == Kind::kStatements;
    // A definition may use the variables before it, which only a later piece can name.
    const bool is_needed = pieces.empty() || (has_run && part.kind == Kind::kDefinition);
    if (is_needed) pieces.push_back({++pieces_cut_, variables_, {}});
    has_run = runs || (has_run && !is_needed);
    if (part.kind == Kind::kVariables) variables_ += static_cast<int>(part.names.size());
    pieces.back().parts.push_back(std::move(part));
  }
  return pieces;
}

std::string CellScope::SourceOf(const Piece& piece) const {
  std::string text = Preamble(piece.parts) + "namespace " + ScopeOf(piece) + " {\n" +
                     TextOf(piece.parts, Kind::kDefinition) + "extern \"C\" void " + piece.entry() +
                     "() {\n";
  for (int number = piece.first_variable; const CellPart& part : piece.parts) {
    if (part.kind == Kind::kStatements || part.kind == Kind::kVariables) text += part.text;
    if (part.kind != Kind::kVariables) continue;
    for (const std::string& name : part.names)
      text += "::ranktest::detail::KeepVariable(" + std::to_string(number++) +
              ", ::std::addressof(" + name + "));\n";
  }
  return text + std::string(pieces_.size() + 2, '}') + "\n";
}

void CellScope::Add(Piece piece) {
  int left = 0;
  for (const auto& [rank, made] : piece.made) left = std::max(left, made);
  std::erase_if(piece.parts, [&](const CellPart& part) {
    return part.kind == Kind::kStatements ||
           (part.kind == Kind::kVariables && (left -= static_cast<int>(part.names.size())) < 0);
  });
  if (!piece.parts.empty()) pieces_.push_back(std::move(piece));
}

std::string CellScope::Obstacle(const std::vector<CellPart>& parts, const RankSet& ranks) const {
  std::map<std::string, Meaning> meanings = Meanings();
  // A function needs what it mentions.
  std::map<std::string, std::set<std::string>> needs;
  const auto note = [&](const CellPart& part) {
    std::set<std::string> all = part.mentions;
    for (const std::string& name : part.mentions)
      all.insert(needs[name].begin(), needs[name].end());
    for (const std::string& name : part.names) needs[name] = all;
    return all;
  };
  for (const Piece& piece : pieces_) std::ranges::for_each(piece.parts, note);
  for (const CellPart& part : parts) {
    for (const std::string& name : part.names) {
      meanings.erase(name);
      needs.erase(name);
    }
    for (const std::string& name : note(part)) {
      const auto found = meanings.find(name);
      if (part.kind == Kind::kDefinition || found == meanings.end() || !found->second.is_variable ||
          std::ranges::includes(found->second.ranks, ranks))
        continue;
      return "the variable " + name + " exists only on " + NameRanks(found->second.ranks) +
             ". Start the cell with %ranks " + RankRanges(found->second.ranks) +
             ", or define it on all ranks.";
    }
  }
  return "";
}

std::vector<std::string> CellScope::DropVariables() {
  std::set<std::string> lost;
  for (Piece& piece : pieces_) {
    std::erase_if(piece.parts, [&](const CellPart& part) {
      const auto is_lost = [&](const std::string& name) {
        return lost.contains(name) && std::ranges::count(part.names, name) == 0;
      };
      const bool goes =
          part.kind == Kind::kVariables ||
          (part.kind == Kind::kDefinition && std::ranges::any_of(part.mentions, is_lost));
      for (const std::string& name : part.names)
        goes ? static_cast<void>(lost.insert(name)) : static_cast<void>(lost.erase(name));
      return goes;
    });
  }
  std::erase_if(pieces_, [](const Piece& piece) { return piece.parts.empty(); });
  return {lost.begin(), lost.end()};
}

std::string WithoutCellScopes(const std::string& text) {
  static const std::regex scopes("cell_[0-9]+::");
  static const std::regex entry("RanktestCell[0-9]+");
  return std::regex_replace(std::regex_replace(text, scopes, ""), entry, "the cell");
}

}  // namespace ranktest::internal
