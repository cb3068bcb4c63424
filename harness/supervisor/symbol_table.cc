#include "harness/supervisor/symbol_table.h"

#include <charconv>

#include "harness/os/process.h"
#include "harness/os/symbols.h"

namespace ranktest::internal {
namespace {

struct Address {
  std::string module;
  std::string digits;
  std::uintptr_t offset = 0;
};

std::vector<Address> Parse(const RawStack& stack) {
  std::vector<Address> addresses;
  for (const std::string& line : Split(stack, '\n')) {
    const std::size_t space = line.find(' ');
    if (space == std::string::npos) continue;
    Address& address =
        addresses.emplace_back(Address{line.substr(space + 1), line.substr(0, space)});
    std::from_chars(line.data(), line.data() + space, address.offset, 16);
  }
  return addresses;
}

}  // namespace

SymbolTable NameStacks(const std::set<RawStack>& stacks) {
  std::map<std::string, std::set<std::uintptr_t>> offsets;
  for (const RawStack& stack : stacks) {
    for (const Address& address : Parse(stack)) offsets[address.module].insert(address.offset);
  }
  std::map<std::string, std::map<std::uintptr_t, std::vector<Symbol>>> symbols;
  for (const auto& [module, wanted] : offsets) {
    // Library frames are folded, and libtorch would take seconds to read.
    if (!IsLibraryModule(module)) symbols[module] = ReadDebugInfo(module, wanted);
  }

  SymbolTable table;
  for (const RawStack& stack : stacks) {
    std::vector<Frame>& frames = table[stack];
    for (const Address& address : Parse(stack)) {
      std::vector<Symbol>& known = symbols[address.module][address.offset];
      if (known.empty()) known.push_back({ExportedName(address.module, address.offset), "", 0});
      for (const Symbol& symbol : known) {
        frames.push_back({address.module.empty() ? OwnProgram() : address.module, address.digits,
                          symbol.function, symbol.file, symbol.line});
      }
    }
  }
  return table;
}

}  // namespace ranktest::internal
