// The statements of one function, with the names that it declares looked up.
#pragma once

#include <optional>
#include <vector>

#include <boost/container/small_vector.hpp>

#include "harness/emulator/kernels/module.h"

namespace ranktest::internal::ptx {

struct Term {
  // A name that the function does not declare is the module's, or a special register such as %tid.
  enum class Kind : U8 { kNumber, kRegister, kLabel, kVariable, kName };

  Kind kind = Kind::kNumber;
  U32 id = 0;  // Of a register or a variable. For a label, the statement that follows it.
  std::string_view name{};
  std::string_view part{};  // Such as ".x".
  Number number{};          // After a name, it is added.
  bool is_negated = false;
};

struct Operand {
  // A list is in braces or parentheses, or is a pair with a bar between.
  enum class Form : U8 { kPlain, kList, kAddress };

  Form form = Form::kPlain;
  boost::container::small_vector<Term, 1> terms{};
};

struct Statement {
  std::string_view opcode;
  boost::container::small_vector<std::string_view, 4> modifiers{};  // Without their dots.
  std::vector<Operand> operands{};
  std::optional<Term> guard{};
  U32 location = 0;
  bool is_understood = true;

  bool Has(std::string_view modifier) const;
  // Such as "ld.global.f32".
  std::string Name() const;
};

// A line of the source. The first of a body is for statements that have none.
struct Location {
  std::string_view file;
  U64 line = 0;
  U32 inlined_at = 0;
};

struct Body {
  std::vector<Statement> statements;
  std::vector<Width> registers;
  // The function's results come first, and then its parameters.
  std::vector<Variable> variables;
  std::vector<Location> locations{{}};
};

// Throws Damaged, but not for a mere statement that it does not understand.
Body ParseBody(const Function& function);

}  // namespace ranktest::internal::ptx
