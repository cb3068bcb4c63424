// How many rounds a property test makes. Under a sanitizer each is some fifty times slower.
#pragma once

constexpr int Rounds(int usual) { return UNDER_SANITIZER ? usual / 25 : usual; }
