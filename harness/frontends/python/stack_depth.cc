#include "harness/frontends/python/stack_depth.h"

#include <opcode.h>

#include <algorithm>
#include <array>
#include <string_view>
#include <vector>

namespace ranktest::internal::python {
#if PY_MINOR_VERSION >= 13
namespace {

struct Instruction {
  int operation;  // From <opcode.h>.
  int argument;
  std::size_t at;    // In units of two bytes.
  std::size_t next;  // Past its caches.
};

// As they were compiled.
std::vector<Instruction> InstructionsOf(PyCodeObject& code) {
  const auto held = pybind11::reinterpret_steal<pybind11::bytes>(PyCode_GetCode(&code));
  if (!held) throw pybind11::error_already_set();
  const std::string_view bytes = held;
  std::vector<Instruction> all;
  for (std::size_t at = 0; 2 * at < bytes.size(); ++at) {
    const int operation = static_cast<unsigned char>(bytes[2 * at]);
    int argument = static_cast<unsigned char>(bytes[2 * at + 1]);
    if (!all.empty() && all.back().operation == EXTENDED_ARG) argument |= all.back().argument << 8;
    if (operation != CACHE) all.push_back({operation, argument, at, at});
    ++all.back().next;
  }
  return all;
}

// Units at which the flow may arrive, each with the depth of the stack there.
using Arrivals = std::vector<std::pair<std::size_t, int>>;

// An entry of the table has four numbers: a start, a length, the handler, and twice the depth that
// it keeps, plus one if it is also told the place. A byte has six bits of a number, and a seventh
// if more follow.
Arrivals HandlersOf(const PyCodeObject& code) {
  std::vector<int> numbers{0};
  const auto table = pybind11::reinterpret_borrow<pybind11::bytes>(code.co_exceptiontable);
  for (const char byte : std::string_view(table)) {
    numbers.back() = numbers.back() << 6 | (byte & 63);
    if ((byte & 64) == 0) numbers.push_back(0);
  }
  Arrivals handlers;
  for (std::size_t i = 0; i + 3 < numbers.size(); i += 4)
    handlers.emplace_back(numbers[i + 2], numbers[i + 3] / 2 + numbers[i + 3] % 2 + 1);
  return handlers;
}

std::vector<int> StackDepths(PyCodeObject& code) {
  constexpr std::array kForward{JUMP_FORWARD, POP_JUMP_IF_FALSE,    POP_JUMP_IF_TRUE, FOR_ITER,
                                SEND,         POP_JUMP_IF_NOT_NONE, POP_JUMP_IF_NONE};
  constexpr std::array kBackward{JUMP_BACKWARD, JUMP_BACKWARD_NO_INTERRUPT};
  constexpr std::array kLast{JUMP_FORWARD, RETURN_VALUE, RETURN_CONST, RAISE_VARARGS, RERAISE};
  const std::vector<Instruction> all = InstructionsOf(code);
  std::vector<int> depths(all.back().next, -1);
  Arrivals arrivals = HandlersOf(code);
  for (arrivals.emplace_back(0, 0); !arrivals.empty();) {
    const auto [at, depth] = arrivals.back();
    arrivals.pop_back();
    if (at >= depths.size() || depths[at] >= 0) continue;
    depths[at] = depth;
    const Instruction& one = *std::ranges::lower_bound(all, at, {}, &Instruction::at);
    const auto is = [&](const auto& kinds) { return std::ranges::count(kinds, one.operation) > 0; };
    const auto after = [&, before = depth](int jumps) {
      return before + PyCompile_OpcodeStackEffectWithJump(one.operation, one.argument, jumps);
    };
    const auto distance = static_cast<std::size_t>(one.argument);
    if (is(kForward)) arrivals.emplace_back(one.next + distance, after(1));
    if (is(kBackward))
      arrivals.emplace_back(one.next - distance, after(1));
    else if (!is(kLast))
      arrivals.emplace_back(one.next, after(0));
  }
  return depths;
}

}  // namespace

int StackDepth(PyCodeObject& code, std::size_t at) {
  using Depths = std::vector<int>;
  static const Py_ssize_t slot =
      PyUnstable_Eval_RequestCodeExtraIndex([](void* kept) { delete static_cast<Depths*>(kept); });
  auto* const object = reinterpret_cast<PyObject*>(&code);
  void* kept = nullptr;
  PyUnstable_Code_GetExtra(object, slot, &kept);
  if (kept == nullptr) PyUnstable_Code_SetExtra(object, slot, kept = new Depths(StackDepths(code)));
  return static_cast<Depths*>(kept)->at(at);
}
#endif

}  // namespace ranktest::internal::python
