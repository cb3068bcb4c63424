// How MPI's functions fail: they throw within, and at the edge end the rank or return a code.
#pragma once

#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string>
#include <utility>

#include <ranktest/emulated_mpi/mpi_constants.h>

namespace ranktest::internal::mpi {

// Its text continues "MPI_Send at file:line".
struct MpiError : std::runtime_error {
  MpiError(int given, const std::string& did, std::string way_out = "", bool own = true)
      : std::runtime_error(did), error_class(given), advice(std::move(way_out)), is_own(own) {}

  int error_class;
  std::string advice;
  bool is_own;  // The cause lies with this call alone.
};

inline void Require(bool holds, int error_class, const char* did, const char* advice = "") {
  if (!holds) throw MpiError(error_class, did, advice);
}

template <typename T>
T& Out(T* pointer) {
  Require(pointer != nullptr, MPI_ERR_ARG, "was given a null pointer");
  return *pointer;
}

enum class Stage : std::uint8_t { kBeforeInit, kRunning, kFinalized };
Stage CurrentStage();
void EnterStage(Stage stage);

// Runs the body of the function `name`, which must last. The first is only for a running MPI.
int MpiCall(const char* name, const std::function<void()>& body);
int MpiCallAtAnyTime(const char* name, const std::function<void()>& body);
const char* CurrentFunction();
// Whether errors are returned: in the current function, or in those that have no communicator.
void ReturnErrors(bool returns);
void ReturnErrorsOfTheWorld(bool returns);

}  // namespace ranktest::internal::mpi
