// The binary's side of ranktest_discover_tests.
#pragma once

#include <string>

#include "harness/frontends/gtest/catalog.h"

namespace ranktest::internal {

// Writes the selected tests as calls to the functions of ranktestAddTests.cmake. Throws UsageError.
void WriteManifest(const Catalog& catalog, const Settings& settings);

// Throws UsageError if the selected test had another parameter when the manifest was written.
void CheckListedParameter(const Settings& settings);

// ctest learns of a skip from the exit status alone, never from what the test prints. From now on
// the process exits with that status only after NoteEndOfRun() has found a clean skip, and with 0
// only after it has found a pass.
void GuardExitStatus();
void NoteEndOfRun(const testing::UnitTest& unit);

}  // namespace ranktest::internal
