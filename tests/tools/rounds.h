// How tests do less under a sanitizer.
#pragma once

// The rounds of a property test, each of which is some fifty times slower there.
constexpr int Rounds(int usual) { return UNDER_SANITIZER ? usual / 25 : usual; }

// For correct programs with libtorch. A sanitizer's search for leaks takes several times as long as
// a small case, and kept ranks make one for all their cases.
inline constexpr const char* kReuseUnderSanitizer =
    UNDER_SANITIZER ? "--ranktest_reuse=on" : "--ranktest_reuse=off";
