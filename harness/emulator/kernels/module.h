// The variables and functions of some PTX. The bodies of functions are only skipped, so a module
// costs little more than reading its text.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <string>
#include <unordered_map>
#include <variant>
#include <vector>

#include "harness/emulator/kernels/tokens.h"

namespace ranktest::internal::ptx {

// Constant memory counts as global.
enum class Space : U8 { kGeneric, kGlobal, kShared, kLocal, kParameter };

struct Unit;

struct Variable {
  std::string_view name;
  Space space = Space::kGlobal;
  Type type{};
  U64 bytes = 0;  // 0 for the dynamic shared memory.
  U32 alignment = 1;
  bool is_managed = false;
  std::string_view initializer{};
  const Unit* unit = nullptr;
};

struct Function {
  std::string_view name;
  bool is_kernel = false;
  std::vector<Variable> results{};
  std::vector<Variable> parameters{};
  std::string_view body{};
  U32 most_threads = 1024;
  const Unit* unit = nullptr;
  U64 address = 0;  // What a pointer to it holds.
};

using Symbol = std::variant<std::monostate, const Variable*, const Function*>;

// The PTX of one object.
struct Unit {
  std::string text;
  std::map<U64, std::string_view> files{};
  std::unordered_map<std::string_view, Symbol> symbols{};
};

// Reads the words of a declaration before its name, such as ".shared .align 4 .b8".
Variable ParseAttributes(Tokens& tokens);
// Reads the name and the dimensions.
Variable ParseDeclarator(Tokens& tokens, Variable attributes);

class Module {
 public:
  // Several texts are linked. Throws Damaged.
  explicit Module(std::vector<std::string> texts);

  // The compute capability for which it was compiled.
  int target() const { return target_; }
  const std::deque<Function>& functions() const { return functions_; }
  const std::deque<Variable>& variables() const { return variables_; }
  // What is defined under the name, with those of `unit` first.
  Symbol Find(std::string_view name, const Unit* unit = nullptr) const;

  // Gives a variable's bytes their first values. Throws Damaged.
  void Initialize(const Variable& variable, char* bytes,
                  const std::function<U64(const Variable&)>& address_of) const;

 private:
  void Scan(Unit& unit);
  void ScanFunction(Tokens& tokens, Unit& unit);
  void ScanVariables(Tokens& tokens, Unit& unit, bool is_extern);
  U64 TakeValue(Tokens& tokens, const Variable& variable,
                const std::function<U64(const Variable&)>& address_of) const;

  int target_ = 0;
  std::deque<Unit> units_;
  std::deque<Function> functions_;
  std::deque<Variable> variables_;
};

}  // namespace ranktest::internal::ptx
