// Real ranks are interpreters of their own, so the hash of a text or of an address differs between
// them. Forks share all hashes, and cannot get others, since each dict is laid out by them. So the
// two ways in which a program meets a hash vary by rank instead: hash(), here, and set_order.h.
#pragma once

#include <pybind11/pybind11.h>

namespace ranktest::internal::python {

struct Hashing {
  int rank = 0;
  bool texts_vary = false;
  bool addresses_vary = false;
};
Hashing& TheHashing();

// Stands before hash() and __hash__(). Call it before any code of the user's has run.
void WatchHashes();

// Whether real ranks would have other hashes for this object than `hash`. It runs no Python.
bool WouldVary(PyObject* object, Py_hash_t hash);

// What `function` calls, if it is a function or method that is written in C. It may be replaced.
PyCFunction& BodyOf(const pybind11::handle& function);

}  // namespace ranktest::internal::python
