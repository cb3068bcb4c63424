// Lets coverage and sanitizers see a process that ends with _exit().
#pragma once

namespace ranktest::internal {

// Writes the coverage counters, if the program has any.
void WriteCoverage();

// Runs LeakSanitizer's check, if it is there. A leak ends the process with a bad status.
void CheckForLeaks();

// Whether a sanitizer has reported an error and let the process go on. ThreadSanitizer does not
// count, since it changes the status of _exit() by itself.
bool SanitizerHasReported();

// ThreadSanitizer has a thread of its own, which never sleeps for long.
bool UnderThreadSanitizer();

// Whether the function is in the module that holds a sanitizer's runtime.
bool BelongsToSanitizer(const void* function);

}  // namespace ranktest::internal
