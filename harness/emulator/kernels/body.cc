#include "harness/emulator/kernels/body.h"

#include <algorithm>
#include <charconv>
#include <tuple>

#include "harness/emulator/kernels/fat_binary.h"

namespace ranktest::internal::ptx {
namespace {

constexpr U64 kMostRegisters = 1 << 22;
constexpr U32 kDeepestScope = 256;

class BodyParser {
 public:
  explicit BodyParser(const Function& function) : function_(function), tokens_(function.body) {
    for (const Variable& result : function.results) Declare(result);
    for (const Variable& parameter : function.parameters) Declare(parameter);
  }

  Body Parse() {
    while (!tokens_.at_end()) ParseNext();
    // Only now, since a label may come after its use.
    for (std::size_t i = 0; i < body_.statements.size(); ++i) {
      Statement& statement = body_.statements[i];
      if (statement.guard) LookUp(*statement.guard, scope_of_statement_[i]);
      for (Operand& operand : statement.operands) {
        for (Term& term : operand.terms) LookUp(term, scope_of_statement_[i]);
      }
    }
    return std::move(body_);
  }

 private:
  struct Declared {
    Term::Kind kind;
    U32 id;
    U32 count = 0;  // For a range of registers, such as %r<57>.
  };
  struct Scope {
    U32 outer = 0;
    U32 depth = 0;
    std::unordered_map<std::string_view, Declared> names{};
    std::unordered_map<std::string_view, Declared> ranges{};
  };

  void Declare(const Variable& variable) {
    scopes_[scope_].names[variable.name] = {Term::Kind::kVariable,
                                            static_cast<U32>(body_.variables.size())};
    body_.variables.push_back(variable);
  }

  void ParseNext() {
    const std::string_view word = tokens_.peek();
    if (tokens_.TakeIf("{")) {
      if (scopes_[scope_].depth == kDeepestScope) tokens_.Fail("a brace that closes");
      scopes_.push_back({scope_, scopes_[scope_].depth + 1});
      scope_ = static_cast<U32>(scopes_.size() - 1);
    } else if (tokens_.TakeIf("}")) {
      scope_ = scopes_[scope_].outer;
    } else if (tokens_.TakeIf(".loc")) {
      ParseLocation();
    } else if (word == ".reg") {
      ParseRegisters();
    } else if (word == ".local" || word == ".shared" || word == ".param") {
      const Variable attributes = ParseAttributes(tokens_);
      do Declare(ParseDeclarator(tokens_, attributes));
      while (tokens_.TakeIf(","));
      tokens_.Expect(";");
    } else if (word == ".pragma" || word == ".callprototype" || word == ".calltargets" ||
               word == ";") {
      tokens_.TakeThrough(";");
    } else {
      ParseStatement();
    }
  }

  void ParseRegisters() {
    const Variable attributes = ParseAttributes(tokens_);
    // A statement that uses one of another kind then has a name that is not known.
    const bool is_scalar =
        attributes.type.kind != Type::kNone && attributes.bytes == attributes.type.bytes();
    do {
      const std::string_view name = tokens_.TakeName();
      const auto first = static_cast<U32>(body_.registers.size());
      const bool is_range = tokens_.TakeIf("<");
      const U64 count =
          is_range ? tokens_.TakeCount(kMostRegisters - std::min<U64>(first, kMostRegisters)) : 1;
      if (is_range) tokens_.Expect(">");
      if (!is_scalar) continue;
      (is_range ? scopes_[scope_].ranges : scopes_[scope_].names)[name] = {
          Term::Kind::kRegister, first, static_cast<U32>(count)};
      body_.registers.insert(body_.registers.end(), count, attributes.type.width());
    } while (tokens_.TakeIf(","));
    tokens_.Expect(";");
  }

  using Position = std::tuple<U64, U64, U64>;
  Position TakePosition() {
    return {tokens_.TakeNumber().bits, tokens_.TakeNumber().bits, tokens_.TakeNumber().bits};
  }

  // ".loc 1 10 71, function_name f, inlined_at 1 11 66"
  void ParseLocation() {
    const Position position = TakePosition();
    U32 inlined_at = 0;
    if (tokens_.TakeIf(",")) {
      tokens_.TakeThrough("inlined_at");
      inlined_at = location_at_[TakePosition()];
    }
    const auto [file, line, column] = position;
    if (line == 0 || !function_.unit->files.contains(file)) return;
    location_ = location_at_[position] = static_cast<U32>(body_.locations.size());
    body_.locations.push_back({function_.unit->files.at(file), line, inlined_at});
  }

  void ParseStatement() {
    Statement statement;
    if (tokens_.TakeIf("@")) statement.guard = ParseTerm();
    statement.opcode = tokens_.peek() == ".branchtargets" ? tokens_.Take() : tokens_.TakeName();
    if (tokens_.TakeIf(":")) {
      scopes_[scope_].names[statement.opcode] = {Term::Kind::kLabel,
                                                 static_cast<U32>(body_.statements.size())};
      return;
    }
    while (tokens_.at_dotted()) statement.modifiers.push_back(tokens_.Take().substr(1));
    try {
      while (!tokens_.TakeIf(";")) {
        if (!statement.operands.empty()) tokens_.Expect(",");
        statement.operands.push_back(ParseOperand());
      }
    } catch (const Damaged&) {
      tokens_.TakeThrough(";");
      statement.operands.clear();
      statement.is_understood = false;
    }
    statement.location = location_;
    body_.statements.push_back(std::move(statement));
    scope_of_statement_.push_back(scope_);
  }

  Operand ParseOperand() {
    Operand operand;
    const std::string_view opening = tokens_.peek();
    if (tokens_.TakeIf("[")) {
      operand = {Operand::Form::kAddress, {ParseTerm()}};
      tokens_.Expect("]");
    } else if (tokens_.TakeIf("{") || tokens_.TakeIf("(")) {
      operand.form = Operand::Form::kList;
      while (!tokens_.TakeIf(opening == "{" ? "}" : ")")) {
        if (!operand.terms.empty()) tokens_.Expect(",");
        operand.terms.push_back(ParseTerm());
      }
    } else {
      operand.terms.push_back(ParseTerm());
      if (tokens_.TakeIf("|")) operand = {Operand::Form::kList, {operand.terms[0], ParseTerm()}};
    }
    return operand;
  }

  Term ParseTerm() {
    Term term;
    term.is_negated = tokens_.TakeIf("!");
    if (tokens_.at_name()) {
      term.kind = Term::Kind::kName;
      term.name = tokens_.Take();
      if (tokens_.at_dotted()) term.part = tokens_.Take();
    } else {
      term.number = tokens_.TakeNumber();
    }
    while (tokens_.TakeIf("+") || tokens_.peek() == "-")
      term.number.bits += tokens_.TakeNumber().bits;
    return term;
  }

  void LookUp(Term& term, U32 scope) const {
    if (term.kind != Term::Kind::kName || !term.part.empty()) return;
    const std::string_view stem = term.name.substr(0, term.name.find_last_not_of("0123456789") + 1);
    U32 number = UINT32_MAX;
    std::from_chars(std::to_address(stem.end()), std::to_address(term.name.end()), number);
    for (const Scope* own = &scopes_[scope];; own = &scopes_[own->outer]) {
      if (const auto range = own->ranges.find(stem);
          range != own->ranges.end() && number < range->second.count) {
        term.kind = Term::Kind::kRegister;
        term.id = range->second.id + number;
        return;
      }
      if (const auto name = own->names.find(term.name); name != own->names.end()) {
        term.kind = name->second.kind;
        term.id = name->second.id;
        return;
      }
      if (own->depth == 0) return;
    }
  }

  const Function& function_;
  Tokens tokens_;
  Body body_;
  std::deque<Scope> scopes_{1};
  U32 scope_ = 0;
  std::vector<U32> scope_of_statement_;
  std::map<Position, U32> location_at_;
  U32 location_ = 0;
};

}  // namespace

bool Statement::Has(std::string_view modifier) const {
  return std::ranges::count(modifiers, modifier) > 0;
}

std::string Statement::Name() const {
  std::string name(opcode);
  for (const std::string_view modifier : modifiers) name.append(".").append(modifier);
  return name;
}

Body ParseBody(const Function& function) { return BodyParser(function).Parse(); }

}  // namespace ranktest::internal::ptx
