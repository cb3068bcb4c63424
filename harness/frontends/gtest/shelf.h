// A rank runs one test, and GoogleTest would look at all of them several times. So the fork server
// takes them out of their suites, and a rank puts its own back.
#pragma once

#include <string>

namespace ranktest::internal {

// Only for a process that will never finish the run that it is in.
void ShelveTests();
// Makes the test of this full name the only one. Does nothing unless tests were shelved.
void UnshelveOnly(const std::string& name);

}  // namespace ranktest::internal
