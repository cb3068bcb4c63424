#include "harness/frontends/python/set_order.h"

#include <opcode.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "harness/frontends/python/exports.h"
#include "harness/frontends/python/frame_struct.h"
#include "harness/frontends/python/hashes.h"
#include "harness/frontends/python/set_table.h"
#include "harness/frontends/python/stack_depth.h"

namespace ranktest::internal::python {
namespace {

namespace py = pybind11;

setentry removed_entry;

// A set keeps its order until Python gives it a table of another size. The size for which it has
// been looked at is kept in bits of `finger` that Python masks out.
constexpr int kMarkShift = 56;
Py_ssize_t MarkFor(const PySetObject& set) { return std::bit_width<std::size_t>(set.mask); }
bool IsMarked(const PySetObject& set) { return set.finger >> kMarkShift == MarkFor(set); }
void Mark(PySetObject& set) { set.finger = (set.finger & set.mask) | MarkFor(set) << kMarkShift; }

std::span<const setentry> EntriesOf(const PySetObject& set) {
  return {set.table, static_cast<std::size_t>(set.mask + 1)};
}

// Equal sets get one order on a rank, as a set and its copy mostly have in Python.
std::vector<setentry> TableOfRank(std::span<const setentry> old, std::size_t used, unsigned rank) {
  std::vector<setentry> plain = LaidOutByHashes(old);
  // Two entries have only two orders. So ranks whose numbers differ in one bit get one each.
  if (rank == 0 || (used == 2 && std::popcount(rank) % 2 == 0)) return plain;
  for (const std::size_t moved : {(rank - 1) % used, rank % used}) {
    if (auto table = Rearranged(plain, moved, removed_entry); !table.empty()) return table;
  }
  return plain;
}

void Rearrange(PySetObject& set, unsigned rank) {
  const std::vector<setentry> table = TableOfRank(EntriesOf(set), set.used, rank);
  auto* const memory = PyMem_New(setentry, table.size());
  if (memory == nullptr) return;
  std::ranges::copy(table, memory);
  if (set.table != static_cast<setentry*>(set.smalltable)) PyMem_Free(set.table);
  set.table = memory;
  set.mask = std::ssize(table) - 1;
  set.fill = std::ranges::count_if(table, [](const setentry& e) { return e.key != nullptr; });
}

// Does nothing to any other object.
void GiveOwnOrder(PyObject* object) {
  if (object == nullptr || !PyAnySet_Check(object)) return;
  auto& set = *reinterpret_cast<PySetObject*>(object);
  if (set.used < 2 || IsMarked(set)) return;
  const auto varies = [](const setentry& e) { return IsInUse(e) && WouldVary(e.key, e.hash); };
  if (std::ranges::any_of(EntriesOf(set), varies)) Rearrange(set, TheHashing().rank);
  // So one that is read before the fork keeps that order, which the program may have stored.
  Mark(set);
}

// For each place of the source that uses it, puts a function in `slot` that calls `before` and then
// the earlier one, with the same arguments.
template <typename Result, typename... Arguments, typename Before>
void StandBefore(Result (*&slot)(Arguments...), Before /*before*/) {
  static Result (*real)(Arguments...) = nullptr;
  real = std::exchange(slot, [](Arguments... arguments) {
    Before()(arguments...);
    return real(arguments...);
  });
}

// The same for compiled modules, such as Cython's.
template <typename Function, typename Before>
void StandBeforeExport(const char* name, Before before) {
  static Function* real = nullptr;
  Function* own = [](auto... arguments) { return real(arguments...); };
  StandBefore(own, before);
  real = reinterpret_cast<Function*>(ReplaceExport(name, reinterpret_cast<void*>(own)));
}

template <typename... Arguments>
auto& SlotOf(const py::handle& function) {
  return reinterpret_cast<PyObject* (*&)(PyObject*, Arguments...)>(BodyOf(function));
}

py::handle Type(PyTypeObject& type) { return reinterpret_cast<PyObject*>(&type); }

// A class that derives from the type gets the function of a slot by its name.
template <typename Function>
void NameSlot(PyTypeObject& type, const char* name, Function* function) {
  reinterpret_cast<PyWrapperDescrObject*>(Type(type).attr(name).ptr())->d_wrapped =
      reinterpret_cast<void*>(function);
}

// Sets and frozen sets share the functions.
template <typename Before>
void StandBeforeBoth(reprfunc PyTypeObject::* slot, const char* name, Before before) {
  StandBefore(PySet_Type.*slot, before);
  PyFrozenSet_Type.*slot = PySet_Type.*slot;
  for (PyTypeObject* const type : {&PySet_Type, &PyFrozenSet_Type})
    NameSlot(*type, name, type->*slot);
}

using NextEntry = int(PyObject*, Py_ssize_t*, PyObject**, Py_hash_t*);

PyCFunction real_pop = nullptr;

// It overwrites the mark.
PyObject* Pop(PyObject* self, PyObject* nothing) {
  auto& set = *reinterpret_cast<PySetObject*>(self);
  GiveOwnOrder(self);
  const bool was_marked = IsMarked(set);
  PyObject* const entry = real_pop(self, nothing);
  if (was_marked) Mark(set);
  return entry;
}

#if PY_MINOR_VERSION >= 13
// A list now takes a set's entries straight from its table. For `[*entries]` that is one
// instruction, before which only a tool of sys.monitoring is called. This is the number for
// optimisers, since other tools pick among the free ones.
constexpr int kTool = 5;

// Held for good, since code still runs while Python takes its modules apart.
py::handle monitoring;
py::handle disable;

// It gets the code and the offset in bytes.
PyObject* BeforeInstruction(PyObject* /*self*/, PyObject* const* arguments, Py_ssize_t /*count*/) {
  auto& code = *reinterpret_cast<PyCodeObject*>(arguments[0]);
  const std::size_t offset = PyLong_AsSize_t(arguments[1]);
  const auto bytes = py::reinterpret_steal<py::bytes>(PyCode_GetCode(&code));
  if (!bytes) return nullptr;
  if (std::string_view(bytes).at(offset) != static_cast<char>(LIST_EXTEND))
    return disable.inc_ref().ptr();
  // The frame does not record the top of its stack.
  PyObject** const stack = _PyFrame_Stackbase(PyThreadState_Get()->current_frame);
  GiveOwnOrder(stack[StackDepth(code, offset / 2) - 1]);
  Py_RETURN_NONE;
}

void WatchUnpacking(PyCodeObject* code) {
  // Not by PyCode_GetCode(), which would keep a second copy of all the code that is ever loaded.
  const std::span units(_PyCode_CODE(code), Py_SIZE(code));
  bool unpacks = false;
  for (std::size_t i = 2; i < units.size(); ++i) {
    const bool is_literal =
        units[i - 2].op.code == BUILD_LIST && units[i - 1].op.code == LOAD_CONST;
    unpacks = unpacks || (units[i].op.code == LIST_EXTEND && !is_literal);
  }
  if (unpacks) {
    monitoring.attr("set_local_events")(kTool, py::handle(reinterpret_cast<PyObject*>(code)),
                                        monitoring.attr("events").attr("INSTRUCTION"));
  }
  for (const py::handle inner : py::handle(code->co_consts)) {
    if (PyCode_Check(inner.ptr())) WatchUnpacking(reinterpret_cast<PyCodeObject*>(inner.ptr()));
  }
}

int OnAudit(const char* event, PyObject* arguments, void* /*data*/) {
  if (std::strcmp(event, "exec") != 0 && std::strcmp(event, "function.__new__") != 0) return 0;
  PyObject* const code = PyTuple_GET_ITEM(arguments, 0);
  try {
    if (PyCode_Check(code)) WatchUnpacking(reinterpret_cast<PyCodeObject*>(code));
  } catch (const py::error_already_set&) {
    return 0;  // The program has given the tool up.
  }
  return 0;
}

void WatchLists() {
  StandBefore(PyList_Type.tp_vectorcall, [](auto, PyObject* const* arguments, auto count, auto) {
    if (PyVectorcall_NARGS(count) > 0) GiveOwnOrder(arguments[0]);
  });
  StandBefore(BodyOf(Type(PyList_Type).attr("extend")), [](auto, auto of) { GiveOwnOrder(of); });
  StandBefore(PyList_Type.tp_as_sequence->sq_inplace_concat,
              [](auto, auto of) { GiveOwnOrder(of); });
  NameSlot(PyList_Type, "__iadd__", PyList_Type.tp_as_sequence->sq_inplace_concat);
  StandBefore(PyList_Type.tp_init, [](auto, PyObject* arguments, auto) {
    if (Py_SIZE(arguments) > 0) GiveOwnOrder(PyTuple_GET_ITEM(arguments, 0));
  });
  NameSlot(PyList_Type, "__init__", PyList_Type.tp_init);
  StandBeforeExport<PyObject*(PyObject*)>("PySequence_List", [](auto of) { GiveOwnOrder(of); });
  StandBeforeExport<int(PyObject*, PyObject*)>("PyList_Extend",
                                               [](auto, auto of) { GiveOwnOrder(of); });
  StandBeforeExport<PyObject*(PyObject*, PyObject*)>("_PyList_Extend",
                                                     [](auto, auto of) { GiveOwnOrder(of); });
  StandBeforeExport<NextEntry>("_PySet_NextEntryRef", [](auto set, auto...) { GiveOwnOrder(set); });
  StandBefore(BodyOf(Type(PySet_Type).attr("__reduce__")),
              [](auto set, auto) { GiveOwnOrder(set); });
  BodyOf(Type(PyFrozenSet_Type).attr("__reduce__")) = BodyOf(Type(PySet_Type).attr("__reduce__"));
  StandBeforeBoth(&PyTypeObject::tp_repr, "__repr__", [](auto set) { GiveOwnOrder(set); });

  monitoring = py::handle(PySys_GetObject("monitoring")).inc_ref();
  disable = py::object(monitoring.attr("DISABLE")).release();
  static PyMethodDef callback{"ranktest", _PyCFunction_CAST(BeforeInstruction), METH_FASTCALL,
                              nullptr};
  monitoring.attr("use_tool_id")(kTool, "ranktest");
  monitoring.attr("register_callback")(
      kTool, monitoring.attr("events").attr("INSTRUCTION"),
      py::reinterpret_steal<py::object>(PyCFunction_New(&callback, nullptr)));
  PySys_AddAuditHook(OnAudit, nullptr);
  for (const py::handle object : py::module_::import("gc").attr("get_objects")()) {
    if (PyFunction_Check(object.ptr()))
      WatchUnpacking(reinterpret_cast<PyCodeObject*>(PyFunction_GET_CODE(object.ptr())));
  }
}
#endif

}  // namespace

void WatchSets() {
  py::set probe;
  probe.add(0);
  probe.attr("pop")();
  removed_entry = reinterpret_cast<PySetObject*>(probe.ptr())->table[0];

  StandBeforeBoth(&PyTypeObject::tp_iter, "__iter__", [](auto set) { GiveOwnOrder(set); });
  real_pop = std::exchange(BodyOf(Type(PySet_Type).attr("pop")), Pop);
  StandBefore(SlotOf<PyObject* const*, Py_ssize_t, PyObject*>(
                  py::module_::import("builtins").attr("sorted")),
              [](auto, PyObject* const* arguments, Py_ssize_t count, auto) {
                if (count > 0) GiveOwnOrder(arguments[0]);
              });
  StandBefore(SlotOf<PyObject* const*, Py_ssize_t>(Type(PyDict_Type).attr("fromkeys")),
              [](auto, PyObject* const* arguments, Py_ssize_t count) {
                if (count > 0) GiveOwnOrder(arguments[0]);
              });
  StandBeforeExport<NextEntry>("_PySet_NextEntry", [](auto set, auto...) { GiveOwnOrder(set); });
#if PY_MINOR_VERSION >= 13
  WatchLists();
#endif
}

}  // namespace ranktest::internal::python
