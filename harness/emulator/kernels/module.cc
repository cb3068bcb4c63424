#include "harness/emulator/kernels/module.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstring>

#include "harness/emulator/kernels/fat_binary.h"

namespace ranktest::internal::ptx {
namespace {

constexpr U64 kMostVariableBytes = U64{1} << 36;
// No pointer to data has this bit.
constexpr U64 kFirstFunction = U64{1} << 60;

std::vector<Variable> ParseParameters(Tokens& tokens) {
  std::vector<Variable> parameters;
  if (!tokens.TakeIf("(") || tokens.TakeIf(")")) return parameters;
  do {
    parameters.push_back(ParseDeclarator(tokens, ParseAttributes(tokens)));
  } while (tokens.TakeIf(","));
  tokens.Expect(")");
  return parameters;
}

}  // namespace

Variable ParseAttributes(Tokens& tokens) {
  static const auto& spaces = *new std::map<std::string_view, Space>{
      {"shared", Space::kShared}, {"local", Space::kLocal}, {"param", Space::kParameter}};
  Variable variable;
  U32 elements = 1;
  // The words after .ptr are about what a parameter points to.
  for (bool is_of_target = false; tokens.at_dotted();) {
    const std::string_view word = tokens.Take().substr(1);
    is_of_target = is_of_target || word == "ptr";
    if (word == "align") {
      const auto alignment = static_cast<U32>(tokens.TakeCount(1 << 16));
      if (!is_of_target) variable.alignment = std::bit_ceil(alignment);
    } else if (word == "attribute") {
      variable.is_managed = tokens.TakeThrough(")").ends_with(".managed");
    } else if (word == "v2" || word == "v4") {
      elements = word == "v2" ? 2 : 4;
    } else if (spaces.contains(word) && !is_of_target) {
      variable.space = spaces.at(word);
    } else if (const Type type = TypeNamed(word); type.kind != Type::kNone) {
      variable.type = type;
    }
  }
  // Textures and the like have none of these types, and count as a word.
  variable.bytes = U64{elements} * (variable.type.kind == Type::kNone ? 8 : variable.type.bytes());
  variable.alignment = std::max(variable.alignment, static_cast<U32>(variable.bytes));
  return variable;
}

Variable ParseDeclarator(Tokens& tokens, Variable attributes) {
  attributes.name = tokens.TakeName();
  while (tokens.TakeIf("[")) {
    attributes.bytes *=
        tokens.at_number()
            ? tokens.TakeCount(kMostVariableBytes / std::max<U64>(attributes.bytes, 1))
            : 0;
    tokens.Expect("]");
  }
  return attributes;
}

Module::Module(std::vector<std::string> texts) {
  for (std::string& text : texts) Scan(units_.emplace_back(Unit{std::move(text)}));
}

void Module::Scan(Unit& unit) {
  Tokens tokens(unit.text);
  while (!tokens.at_end()) {
    const bool is_extern = tokens.TakeIf(".extern");
    while (tokens.TakeIf(".visible") || tokens.TakeIf(".weak") || tokens.TakeIf(".common"))
      continue;
    const std::string_view word = tokens.peek();
    if (word == ".entry" || word == ".func") {
      ScanFunction(tokens, unit);
    } else if (word == ".global" || word == ".const" || word == ".shared") {
      ScanVariables(tokens, unit, is_extern);
    } else if (tokens.TakeIf(".target")) {
      const std::string_view name = tokens.TakeName();
      if (target_ == 0 && name.starts_with("sm_"))
        std::from_chars(&name[2] + 1, std::to_address(name.end()), target_);
      while (tokens.TakeIf(",")) tokens.Take();
    } else if (tokens.TakeIf(".file")) {
      const U64 number = tokens.TakeNumber().bits;
      unit.files[number] =
          tokens.peek().size() < 2 ? "" : tokens.peek().substr(1, tokens.peek().size() - 2);
      tokens.SkipLine();
    } else if (tokens.TakeIf(".section")) {
      tokens.Take();
      tokens.TakeBraced();
    } else if (tokens.TakeIf(".alias")) {
      const std::string_view alias = tokens.TakeName();
      tokens.Expect(",");
      unit.symbols[alias] = Find(tokens.TakeName(), &unit);
      tokens.Expect(";");
    } else if (word == ".version" || word == ".address_size" || word == ".pragma") {
      tokens.SkipLine();
    } else {
      tokens.Fail("a declaration");
    }
  }
}

void Module::ScanFunction(Tokens& tokens, Unit& unit) {
  Function function;
  function.is_kernel = tokens.Take() == ".entry";
  if (tokens.TakeIf(".attribute")) tokens.TakeThrough(")");
  function.results = ParseParameters(tokens);
  function.name = tokens.TakeName();
  function.parameters = ParseParameters(tokens);
  while (tokens.peek() != "{") {
    const std::string_view word = tokens.Take();
    if (word == ";") return;
    if (word == ".pragma") tokens.TakeThrough(";");
    if (word != ".maxntid" && word != ".reqntid") continue;
    U64 threads = tokens.TakeCount(1024);
    while (tokens.TakeIf(",")) threads = std::min<U64>(1024, threads * tokens.TakeCount(1024));
    function.most_threads = static_cast<U32>(threads);
  }
  function.body = tokens.TakeBraced();
  function.unit = &unit;
  function.address = kFirstFunction + 16 * functions_.size();
  const Function& added = functions_.emplace_back(std::move(function));
  unit.symbols[added.name] = &added;
}

void Module::ScanVariables(Tokens& tokens, Unit& unit, bool is_extern) {
  const Variable attributes = ParseAttributes(tokens);
  do {
    Variable variable = ParseDeclarator(tokens, attributes);
    variable.unit = &unit;
    if (tokens.TakeIf("="))
      variable.initializer = tokens.peek() == "{" ? tokens.TakeBraced() : tokens.TakeThrough(";");
    if (!is_extern || (variable.space == Space::kShared && variable.bytes == 0))
      unit.symbols[variable.name] = &variables_.emplace_back(variable);
  } while (tokens.TakeIf(","));
  tokens.TakeIf(";");
}

Symbol Module::Find(std::string_view name, const Unit* unit) const {
  if (unit != nullptr && unit->symbols.contains(name)) return unit->symbols.at(name);
  const auto other =
      std::ranges::find_if(units_, [&](const Unit& one) { return one.symbols.contains(name); });
  return other == units_.end() ? Symbol() : other->symbols.at(name);
}

// A number, an address such as "generic(table)+4", or one byte of an address: "0xFF00(table)".
U64 Module::TakeValue(Tokens& tokens, const Variable& variable,
                      const std::function<U64(const Variable&)>& address_of) const {
  U64 mask = UINT64_MAX;
  if (!tokens.at_name()) {
    mask = tokens.TakeNumber().As(variable.type);
    if (mask == 0 || !tokens.TakeIf("(")) return mask;
  }
  if (tokens.TakeIf("generic")) tokens.Expect("(");
  const Symbol symbol = Find(tokens.TakeName(), variable.unit);
  U64 address = 0;
  if (const auto* const function = std::get_if<const Function*>(&symbol))
    address = (*function)->address;
  if (const auto* const other = std::get_if<const Variable*>(&symbol))
    address = address_of(**other);
  tokens.TakeIf(")");
  if (tokens.TakeIf("+")) address += tokens.TakeNumber().bits;
  tokens.TakeIf(")");
  return (address & mask) >> std::countr_zero(mask);
}

void Module::Initialize(const Variable& variable, char* bytes,
                        const std::function<U64(const Variable&)>& address_of) const {
  std::memset(bytes, 0, variable.bytes);
  if (variable.type.bytes() == 0) return;
  U64 offset = 0;
  for (Tokens tokens(variable.initializer); !tokens.at_end();) {
    if (tokens.TakeIf(",") || tokens.TakeIf("{") || tokens.TakeIf("}")) continue;
    if (offset + variable.type.bytes() > variable.bytes)
      tokens.Fail("the end of " + std::string(variable.name));
    const U64 value = TakeValue(tokens, variable, address_of);
    std::memcpy(bytes + offset, &value, variable.type.bytes());
    offset += variable.type.bytes();
  }
}

}  // namespace ranktest::internal::ptx
