#include "harness/frontends/python/hashes.h"

#include <opcode.h>

#include <algorithm>
#include <span>

#include <boost/unordered/unordered_flat_set.hpp>

#include "harness/frontends/python/bytecode.h"
#include "harness/frontends/python/running_code.h"
#include "harness/frontends/python/set_table.h"

namespace ranktest::internal::python {
namespace {

// Only the first so many hashes of each kind are kept.
constexpr std::size_t kMostKnownHashes = 1 << 20;

struct KnownHashes {
  // Those that hash() has made of texts. An enum, a path or a dataclass is known by having one.
  boost::unordered_flat_set<Py_hash_t> of_texts;
  // Those that the user's code got before the fork, and may have stored.
  boost::unordered_flat_set<Py_hash_t> inherited;
};

KnownHashes& Known() {
  static auto* const known = new KnownHashes;
  return *known;
}

PyCFunction real_hash = nullptr;

bool HasPart(PyObject* object, bool (*test)(PyObject*), int& steps_left) {
  const auto has = [&](PyObject* part) {
    --steps_left;
    return steps_left < 0 || (part != nullptr && HasPart(part, test, steps_left));
  };
  const hashfunc kind = Py_TYPE(object)->tp_hash;
  if (kind == PyTuple_Type.tp_hash)
    return std::ranges::any_of(std::span(PySequence_Fast_ITEMS(object), Py_SIZE(object)), has);
  if (kind != PyFrozenSet_Type.tp_hash) return test(object);
  const auto& set = *reinterpret_cast<PySetObject*>(object);
  return std::ranges::any_of(std::span(set.table, set.mask + 1), [&](const setentry& entry) {
    return has(IsInUse(entry) ? entry.key : nullptr);
  });
}

// Whether `test` holds for the object, or for an early part of its tuples and frozen sets. Those
// sets keep their hash, so a search of all parts could take far longer than hash() does.
bool HasPart(PyObject* object, bool (*test)(PyObject*)) {
  int steps_left = 4096;
  return HasPart(object, test, steps_left) && steps_left >= 0;
}

// An empty one has the hash 0.
bool IsText(PyObject* object) {
  const hashfunc kind = Py_TYPE(object)->tp_hash;
  return (kind == PyUnicode_Type.tp_hash && PyUnicode_GET_LENGTH(object) > 0) ||
         (kind == PyBytes_Type.tp_hash && Py_SIZE(object) > 0);
}

// None has a constant from Python 3.12 on.
bool IsHashedByAddress(PyObject* object) {
  return Py_TYPE(object)->tp_hash == PyBaseObject_Type.tp_hash && object != Py_None;
}

bool IsMadeOfText(PyObject* object, Py_hash_t hash) {
  return HasPart(object, IsText) || Known().of_texts.contains(hash);
}

bool Mentions(const PyCodeObject& code, PyObject* name) {
  return PyUnicode_CheckExact(name) && PySequence_Contains(code.co_names, name) == 1;
}

// Whether a __hash__() may give a number that was computed earlier.
bool GivesKeptHash(PyCodeObject& method) {
  static PyObject* const hash = PyUnicode_InternFromString("hash");
  const std::vector<Instruction> all = InstructionsOf(method);
  const auto returns_kept = [](const Instruction& one, const Instruction& next) {
    return next.operation == RETURN_VALUE &&
           (one.operation == LOAD_ATTR || one.operation == LOAD_FAST);
  };
  return !Mentions(method, hash) || std::ranges::adjacent_find(all, returns_kept) != all.end();
}

// Whether the frame is that of a method which may compute what its class's __hash__() gives later:
// it is named there, or sets an attribute that is.
bool PreparesHash(const _PyInterpreterFrame& frame, PyCodeObject& code) {
  PyObject* self = code.co_argcount > 0 ? frame.localsplus[0] : nullptr;
  if (self != nullptr && PyCell_Check(self)) self = PyCell_GET(self);
  if (self == nullptr) return false;
  auto* const type = PyType_Check(self) ? reinterpret_cast<PyTypeObject*>(self) : Py_TYPE(self);
  static PyObject* const name = PyUnicode_InternFromString("__hash__");
  PyObject* const function = _PyType_Lookup(type, name);
  if (function == nullptr || !PyFunction_Check(function)) return false;
  auto& method = *reinterpret_cast<PyCodeObject*>(PyFunction_GET_CODE(function));
  if (&method == &code) return true;
  if (!GivesKeptHash(method)) return false;
  const auto is_named = [&](PyObject* one) { return Mentions(method, one); };
  const auto sets_named = [&](const Instruction& one) {
    return one.operation == STORE_ATTR && is_named(PyTuple_GET_ITEM(code.co_names, one.argument));
  };
  // setattr() gets the name as a constant.
  return is_named(code.co_name) || std::ranges::any_of(InstructionsOf(code), sets_named) ||
         std::ranges::any_of(
             std::span(PySequence_Fast_ITEMS(code.co_consts), Py_SIZE(code.co_consts)), is_named);
}

// Otherwise the result may come to lay out a dict, which needs Python's own.
bool DoesUserAskForValue() {
  bool is_users = false;
  bool is_near = true;  // No library's frame lies between.
  for (_PyInterpreterFrame* frame = InnermostFrame(); frame != nullptr; frame = frame->previous) {
    PyCodeObject* const code = CodeOf(frame);
    if (code == nullptr) continue;
    is_near = is_near && !IsOfLibrary(*code);
    is_users = is_users || is_near;
    if (!is_users || PyUnicode_CompareWithASCIIString(code->co_name, "__hash__") == 0 ||
        (is_near && PreparesHash(*frame, *code)))
      return false;
  }
  return is_users;
}

PyObject* Hash(PyObject* module, PyObject* object) {
  auto result = pybind11::reinterpret_steal<pybind11::object>(real_hash(module, object));
  if (!result) return nullptr;
  const Py_hash_t hash = PyLong_AsSsize_t(result.ptr());
  if (!IsMadeOfText(object, hash)) return result.release().ptr();

  const auto keep = [hash](auto& known) {
    if (known.size() < kMostKnownHashes) known.insert(hash);
  };
  keep(Known().of_texts);
  if (!DoesUserAskForValue()) return result.release().ptr();
  const Hashing& hashing = TheHashing();
  if (!hashing.rank) keep(Known().inherited);
  if (!hashing.texts_vary || Known().inherited.contains(hash) ||
      Known().inherited.size() == kMostKnownHashes)
    return result.release().ptr();
  constexpr std::size_t kOddAndIrregular = 0x9e3779b97f4a7c15;
  return PyLong_FromSsize_t(hash ^
                            static_cast<Py_hash_t>(hashing.rank.value_or(0) * kOddAndIrregular));
}

}  // namespace

Hashing& TheHashing() {
  static Hashing hashing;
  return hashing;
}

void WatchHashes() {
  real_hash = std::exchange(BodyOf(pybind11::module_::import("builtins").attr("hash")), Hash);
}

bool WouldVary(PyObject* object, Py_hash_t hash) {
  // A tensor's hash is its address as it stands.
  return (TheHashing().texts_vary && IsMadeOfText(object, hash)) ||
         (TheHashing().addresses_vary &&
          (HasPart(object, IsHashedByAddress) || hash == reinterpret_cast<Py_hash_t>(object)));
}

PyCFunction& BodyOf(const pybind11::handle& function) {
  if (PyCFunction_Check(function.ptr()))
    return reinterpret_cast<PyCFunctionObject*>(function.ptr())->m_ml->ml_meth;
  if (!Py_IS_TYPE(function.ptr(), &PyMethodDescr_Type))
    throw pybind11::type_error(pybind11::repr(function).cast<std::string>() +
                               " is not Python's own");
  return reinterpret_cast<PyMethodDescrObject*>(function.ptr())->d_method->ml_meth;
}

}  // namespace ranktest::internal::python
