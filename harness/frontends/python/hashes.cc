#include "harness/frontends/python/hashes.h"

#include <datetime.h>

#include <algorithm>
#include <span>
#include <utility>

#include <boost/container_hash/hash.hpp>
#include <boost/unordered/unordered_flat_map.hpp>

#include "harness/frontends/python/set_table.h"

namespace ranktest::internal::python {
namespace {

namespace py = pybind11;

// What the program is given for one of Python's own hashes. That is settled when it first asks, so
// equal objects get one number, also before and after the fork.
struct Answer {
  Py_hash_t number = 0;
  bool is_of_text = false;
};

// Any later one is Python's own.
constexpr std::size_t kMostSettled = 1 << 22;

boost::unordered_flat_map<Py_hash_t, Answer>& Settled() {
  static auto* const settled = new boost::unordered_flat_map<Py_hash_t, Answer>;
  return *settled;
}

Answer AnswerFor(Py_hash_t own) {
  const auto found = Settled().find(own);
  return found != Settled().end() ? found->second : Answer{own};
}

boost::unordered_flat_map<Py_hash_t, Py_hash_t>& OwnOfVaried() {
  static auto* const own = new boost::unordered_flat_map<Py_hash_t, Py_hash_t>;
  return *own;
}

// Its low bits differ between neighbours, and its high ones also after hash(a) ^ hash(b). It is too
// large to be the hash of a number, so a __hash__() that returns it means the text.
Py_hash_t Varied(Py_hash_t own, int rank) {
  constexpr std::size_t kOddAndIrregular = 0x9e3779b97f4a7c15;
  constexpr std::size_t kLow = 0xffff'ffff;
  constexpr std::size_t kBelowSign = std::size_t{1} << 62;
  const std::size_t turned = own ^ ((rank + 1) * kOddAndIrregular);
  std::size_t mixed = 0;
  boost::hash_combine(mixed, turned);
  return static_cast<Py_hash_t>((turned & kLow) | (mixed & ~kLow & ~kBelowSign) |
                                (~mixed >> 1 & kBelowSign));
}

// What a __hash__() has last given for the object at an address. A part of a hashed tuple has been
// alive since its own, so an entry of an earlier object is never read.
boost::unordered_flat_map<PyObject*, Py_hash_t>& LastByMethod() {
  static auto* const last = new boost::unordered_flat_map<PyObject*, Py_hash_t>;
  return *last;
}

hashfunc call_hash_method = nullptr;

// How dicts, sets and tuples call a __hash__() that is written in Python. They need Python's own.
Py_hash_t OwnHashByMethod(PyObject* object) {
  const Py_hash_t hash = call_hash_method(object);
  const auto found = OwnOfVaried().find(hash);
  return LastByMethod()[object] = found != OwnOfVaried().end() ? found->second : hash;
}

// `kind` is the function that hashes the object, and `known` its hash, or else 0.
using Test = bool (*)(PyObject* object, hashfunc kind, Py_hash_t known);

bool HasPart(PyObject* object, hashfunc kind, Py_hash_t known, Test test, int& steps_left) {
  const auto has = [&](PyObject* part) {
    --steps_left;
    if (steps_left < 0 || part == nullptr) return steps_left < 0;
    const hashfunc its_kind = Py_TYPE(part)->tp_hash;
    return HasPart(part, its_kind, its_kind == OwnHashByMethod ? LastByMethod()[part] : 0, test,
                   steps_left);
  };
  if (test(object, kind, known)) return true;
  if (kind == PyTuple_Type.tp_hash)
    return std::ranges::any_of(std::span(PySequence_Fast_ITEMS(object), Py_SIZE(object)), has);
  if (kind != PyFrozenSet_Type.tp_hash) return false;
  const auto& set = *reinterpret_cast<PySetObject*>(object);
  return std::ranges::any_of(std::span(set.table, set.mask + 1), [&](const setentry& entry) {
    return has(IsInUse(entry) ? entry.key : nullptr);
  });
}

// Whether `test` holds for the object, or for an early part of its tuples and frozen sets. Those
// sets keep their hash, so a search of all parts could take far longer than hash() does.
bool HasPart(PyObject* object, hashfunc kind, Py_hash_t hash, Test test) {
  int steps_left = 4096;
  return HasPart(object, kind, hash, test, steps_left) && steps_left >= 0;
}

const PyTypeObject* pattern_type = nullptr;

// Python hashes its bytes too, unless it has a time zone.
bool IsDateOrTime(PyObject* object, hashfunc kind) {
  return kind == PyDateTimeAPI->DateType->tp_hash ||
         ((kind == PyDateTimeAPI->DateTimeType->tp_hash ||
           kind == PyDateTimeAPI->TimeType->tp_hash) &&
          !_PyDateTime_HAS_TZINFO(object));
}

// An empty text has the hash 0. An enum, a path or a dataclass is known by having that of a text.
bool IsText(PyObject* object, hashfunc kind, Py_hash_t known) {
  return (kind == PyUnicode_Type.tp_hash && PyUnicode_GET_LENGTH(object) > 0) ||
         (kind == PyBytes_Type.tp_hash && Py_SIZE(object) > 0) ||
         (kind == PyMemoryView_Type.tp_hash && PyMemoryView_GET_BUFFER(object)->len > 0) ||
         kind == pattern_type->tp_hash || IsDateOrTime(object, kind) || AnswerFor(known).is_of_text;
}

// None has a constant from Python 3.12 on. A tensor's hash is its address as it stands.
bool IsHashedByAddress(PyObject* object, hashfunc kind, Py_hash_t known) {
  return (kind == PyBaseObject_Type.tp_hash && object != Py_None) ||
         known == reinterpret_cast<Py_hash_t>(object);
}

// The number that the program gets. `kind` is the function that hashes the object.
PyObject* Give(PyObject* object, hashfunc kind) {
  const Py_hash_t own = kind(object);
  if (own == -1 && PyErr_Occurred() != nullptr) return nullptr;
  const bool is_number = PyLong_CheckExact(object) || PyFloat_CheckExact(object);
  if (!is_number && Settled().size() < kMostSettled && !Settled().contains(own)) {
    Answer answer{own, HasPart(object, kind, own, IsText)};
    if (answer.is_of_text && TheHashing().texts_vary) {
      answer.number = Varied(own, TheHashing().rank);
      OwnOfVaried()[answer.number] = own;
    }
    Settled()[own] = answer;
  }
  return PyLong_FromSsize_t(AnswerFor(own).number);
}

PyObject* Hash(PyObject* /*module*/, PyObject* object) {
  const hashfunc kind = Py_TYPE(object)->tp_hash;
  return Give(object, kind != nullptr ? kind : PyObject_Hash);
}

wrapperfunc call_hash_slot = nullptr;

// The __hash__() of a type that is written in C.
PyObject* HashBySlot(PyObject* object, PyObject* arguments, void* slot) {
  if (Py_SIZE(arguments) != 0) return call_hash_slot(object, arguments, slot);
  return Give(object, reinterpret_cast<hashfunc>(slot));
}

void WatchClassesBelow(const py::handle& type, const py::handle& subclasses_of) {
  hashfunc& slot = reinterpret_cast<PyTypeObject*>(type.ptr())->tp_hash;
  if (slot == call_hash_method) slot = OwnHashByMethod;
  for (const py::handle derived : subclasses_of(type)) WatchClassesBelow(derived, subclasses_of);
}

}  // namespace

Hashing& TheHashing() {
  static Hashing hashing;
  return hashing;
}

void WatchHashes() {
  PyDateTime_IMPORT;
  if (PyDateTimeAPI == nullptr) throw py::error_already_set();
  pattern_type = reinterpret_cast<PyTypeObject*>(py::module_::import("re").attr("Pattern").ptr());
  const py::module_ builtins = py::module_::import("builtins");
  BodyOf(builtins.attr("hash")) = Hash;
  // From this entry Python takes what joins a type's tp_hash and its __hash__(), in both ways.
  const py::object of_object = builtins.attr("object").attr("__hash__");
  wrapperbase& entry = *reinterpret_cast<PyWrapperDescrObject*>(of_object.ptr())->d_base;
  call_hash_slot = std::exchange(entry.wrapper, HashBySlot);
  call_hash_method = reinterpret_cast<hashfunc>(
      std::exchange(entry.function, reinterpret_cast<void*>(OwnHashByMethod)));
  WatchClassesBelow(builtins.attr("object"), builtins.attr("type").attr("__subclasses__"));
  // It promises a frozen set's hash, and would work that out from the varied ones of the entries.
  py::module_::import("collections.abc").attr("Set").attr("_hash") =
      builtins.attr("eval")("lambda self: hash(frozenset(self))", py::dict());
}

bool WouldVary(PyObject* object, Py_hash_t hash) {
  const hashfunc kind = Py_TYPE(object)->tp_hash;
  return (TheHashing().texts_vary && HasPart(object, kind, hash, IsText)) ||
         (TheHashing().addresses_vary && HasPart(object, kind, hash, IsHashedByAddress));
}

PyCFunction& BodyOf(const py::handle& function) {
  if (PyCFunction_Check(function.ptr()))
    return reinterpret_cast<PyCFunctionObject*>(function.ptr())->m_ml->ml_meth;
  if (!Py_IS_TYPE(function.ptr(), &PyMethodDescr_Type))
    throw py::type_error(py::repr(function).cast<std::string>() + " is not Python's own");
  return reinterpret_cast<PyMethodDescrObject*>(function.ptr())->d_method->ml_meth;
}

}  // namespace ranktest::internal::python
