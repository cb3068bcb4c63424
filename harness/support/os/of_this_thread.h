// In place of a thread_local object that has a destructor. That would run before the destructors of
// the program's static objects, and of its older thread_local ones, which may still call the
// harness.
#pragma once

#include <pthread.h>

#include <utility>

namespace ranktest::internal {

// The calling thread's T. `Name` tells apart those of one type. The main thread's is never
// destroyed, and another's only after all thread_local objects.
template <typename T, typename Name = T>
T& OfThisThread() {
  thread_local T* own = nullptr;
  if (own != nullptr) return *own;
  static const pthread_key_t key = [] {
    pthread_key_t made{};
    pthread_key_create(&made, [](void* /*object*/) { delete std::exchange(own, nullptr); });
    return made;
  }();
  own = new T();
  pthread_setspecific(key, own);
  return *own;
}

}  // namespace ranktest::internal
