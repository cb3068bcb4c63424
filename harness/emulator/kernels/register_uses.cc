#include "harness/emulator/kernels/register_uses.h"

#include <algorithm>
#include <array>

namespace ranktest::internal::ptx {
namespace {

bool IsOneOf(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::count(words, word) > 0;
}

bool WritesFirstOperand(const Statement& statement) {
  if (statement.operands.empty() || statement.operands[0].form == Operand::Form::kAddress)
    return false;
  if (IsOneOf(statement.opcode, {"bar", "barrier"})) return statement.Has("red");
  return !IsOneOf(statement.opcode, {"brx", "call", "nanosleep"});
}

// For each statement, the first of the stretch that runs straight through it.
std::vector<U32> StretchesOf(const Body& body) {
  std::vector<U32> stretches(body.statements.size() + 1, 0);
  for (U32 next = 1; const Statement& statement : body.statements) {
    if (IsOneOf(statement.opcode, {"bra", "brx", "call", "ret"})) stretches[next] = next;
    ++next;
    for (const Operand& operand : statement.operands) {
      for (const Term& term : operand.terms) {
        if (term.kind == Term::Kind::kLabel) stretches[term.id] = term.id;
      }
    }
  }
  for (std::size_t i = 1; i < stretches.size(); ++i)
    stretches[i] = std::max(stretches[i], stretches[i - 1]);
  return stretches;
}

// The id of a parameter's register, or one of these.
constexpr U32 kNotYetKnown = UINT32_MAX;
constexpr U32 kOffset = UINT32_MAX - 1;
constexpr U32 kAnything = UINT32_MAX - 2;

U32 OriginOfSum(U32 a, U32 b) {
  if (a == kNotYetKnown || b == kNotYetKnown) return kNotYetKnown;
  if (a == kOffset) return b;
  return b == kOffset ? a : kAnything;
}

U32 OriginOfResult(const Statement& statement, U32 result, const std::vector<U32>& origins) {
  const auto of = [&](std::size_t i) {
    if (i >= statement.operands.size() || statement.operands[i].form != Operand::Form::kPlain)
      return kAnything;
    const Term& term = statement.operands[i].terms[0];
    if (term.kind == Term::Kind::kNumber) return kOffset;
    return term.kind == Term::Kind::kRegister ? origins[term.id] : kAnything;
  };
  if (statement.opcode == "ld" && statement.Has("param")) return result;
  if (IsOneOf(statement.opcode, {"mov", "cvta"})) return of(1);
  if (IsOneOf(statement.opcode, {"mul", "shl", "cvt"})) return kOffset;
  if (statement.opcode == "mad") return of(3);
  return statement.opcode == "add" ? OriginOfSum(of(1), of(2)) : kAnything;
}

// False if nothing has changed.
bool TraceOrigins(const Body& body, std::vector<U32>& origins) {
  bool has_changed = false;
  for (const Statement& statement : body.statements) {
    if (!WritesFirstOperand(statement)) continue;
    for (const Term& term : statement.operands[0].terms) {
      if (term.kind != Term::Kind::kRegister || body.registers[term.id] != Width::kWide) continue;
      const U32 found = OriginOfResult(statement, term.id, origins);
      U32& origin = origins[term.id];
      if (found == kNotYetKnown || found == origin || origin == kAnything) continue;
      origin = origin == kNotYetKnown ? found : kAnything;
      has_changed = true;
    }
  }
  return has_changed;
}

void FindOrigins(const Body& body, std::vector<RegisterUse>& uses) {
  constexpr int kMostPasses = 16;
  std::vector<U32> origins(uses.size(), kNotYetKnown);
  for (int pass = 0; TraceOrigins(body, origins); ++pass) {
    if (pass == kMostPasses) return;
  }
  for (std::size_t id = 0; id < uses.size(); ++id) {
    if (origins[id] < kAnything) uses[id].origin = origins[id];
  }
}

}  // namespace

std::vector<RegisterUse> UsesOfRegisters(const Body& body) {
  std::vector<RegisterUse> uses(body.registers.size());
  const std::vector<U32> stretches = StretchesOf(body);
  for (U32 at = 0; const Statement& statement : body.statements) {
    const auto note = [&](const Term& term, bool writes) {
      if (term.kind != Term::Kind::kRegister) return;
      RegisterUse& use = uses[term.id];
      use.is_brief = use.writes + use.reads == 0
                         ? writes && !statement.guard
                         : use.is_brief && stretches[use.last] == stretches[at];
      ++(writes ? use.writes : use.reads);
      use.last = at;
    };
    if (statement.guard) note(*statement.guard, false);
    for (std::size_t i = statement.operands.size(); i-- > 0;) {
      for (const Term& term : statement.operands[i].terms)
        note(term, i == 0 && WritesFirstOperand(statement));
    }
    ++at;
  }
  FindOrigins(body, uses);
  return uses;
}

}  // namespace ranktest::internal::ptx
