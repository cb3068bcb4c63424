// Gives names, files and lines to the addresses of this program and its libraries.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace ranktest::internal {

struct Symbol {
  std::string function;  // Empty where it is not known, as are file and line.
  std::string file;
  int line = 0;
};

// The function that a loaded module exports around `offset`. The program itself is module "".
std::string ExportedName(const std::string& module, std::uintptr_t offset);

// For each offset that addr2line could place: the function, then those that it was inlined into.
// One run serves all offsets, which is several times faster than the libraries that read DWARF.
std::map<std::uintptr_t, std::vector<Symbol>> ReadDebugInfo(
    const std::string& module, const std::set<std::uintptr_t>& offsets);

}  // namespace ranktest::internal
