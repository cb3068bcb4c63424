#include "harness/emulator/kernels/decoder.h"

#include <algorithm>
#include <map>

#include "harness/emulator/kernels/function_decoder.h"

namespace ranktest::internal::ptx {
namespace {

// By their addresses.
using Bodies = std::map<U64, std::pair<const Function*, Body>>;

bool CallsByPointer(const Statement& statement) {
  return statement.opcode == "call" &&
         std::ranges::any_of(statement.operands, [](const Operand& operand) {
           return operand.form == Operand::Form::kPlain &&
                  operand.terms[0].kind == Term::Kind::kRegister;
         });
}

Bodies ParseCallees(const Module& module, const Function& entry, const Body& of_entry) {
  Bodies bodies;
  std::vector<std::pair<const Function*, const Body*>> open{{&entry, &of_entry}};
  const auto add = [&](const Function& function) {
    if (function.is_kernel || bodies.contains(function.address)) return;
    open.emplace_back(
        &function,
        &bodies.try_emplace(function.address, &function, ParseBody(function)).first->second.second);
  };
  for (bool has_all = false; !open.empty() && !has_all;) {
    const auto [function, body] = open.back();
    open.pop_back();
    for (const Statement& statement : body->statements) {
      // Another kernel may have made the pointer.
      has_all = has_all || CallsByPointer(statement);
      if (statement.opcode != "call") continue;
      for (const Operand& operand : statement.operands) {
        const Symbol symbol = operand.form == Operand::Form::kPlain
                                  ? module.Find(operand.terms[0].name, function->unit)
                                  : Symbol();
        if (const auto* const callee = std::get_if<const Function*>(&symbol)) add(**callee);
      }
    }
    if (has_all) std::ranges::for_each(module.functions(), add);
  }
  return bodies;
}

}  // namespace

Kernel Decode(const Module& module, const Function& entry) {
  Kernel kernel;
  Linkage linkage{module, Builder(kernel)};
  const Body of_entry = ParseBody(entry);
  const Bodies callees = ParseCallees(module, entry, of_entry);
  kernel.routines.resize(callees.size());
  // Those come first, so that lanes within a call count as behind those that wait after it.
  for (U32 routine = 0; const auto& [address, callee] : callees)
    DecodeFunction(linkage, *callee.first, callee.second, routine++);
  DecodeFunction(linkage, entry, of_entry, std::nullopt);
  return kernel;
}

}  // namespace ranktest::internal::ptx
