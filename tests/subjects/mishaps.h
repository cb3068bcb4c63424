// Ways for a rank to go wrong that the compiler will not optimise away or a sanitizer intercept.
#pragma once

#include <unistd.h>

[[gnu::always_inline]] inline void SleepForEver() {
  while (true) pause();
}

// A macro, so that the crash is on the caller's line.
#define DEREFERENCE_NULL()                    \
  do {                                        \
    volatile int* volatile nowhere = nullptr; \
    *nowhere = 1;                             \
  } while (false)
