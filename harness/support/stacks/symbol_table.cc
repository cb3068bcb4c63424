#include "harness/support/stacks/symbol_table.h"

#include <charconv>

#include "harness/support/base/text.h"
#include "harness/support/os/environment.h"
#include "harness/support/stacks/script_frames.h"
#include "harness/support/stacks/symbols.h"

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
    if (space == std::string::npos || ReadScriptFrame(line)) continue;
    Address& address =
        addresses.emplace_back(Address{line.substr(space + 1), line.substr(0, space)});
    std::from_chars(line.data(), line.data() + space, address.offset, 16);
  }
  return addresses;
}

std::vector<Frame> FramesOfScript(const RawStack& stack) {
  std::vector<Frame> frames;
  for (const std::string& line : Split(stack, '\n')) {
    if (std::optional<Frame> frame = ReadScriptFrame(line)) frames.push_back(*std::move(frame));
  }
  return frames;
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
    std::vector<Frame>& frames = table[stack] = FramesOfScript(stack);
    const std::vector<Address> addresses = Parse(stack);
    for (std::size_t i = 0; i < addresses.size(); ++i) {
      const Address& address = addresses[i];
      std::vector<Symbol>& known = symbols[address.module][address.offset];
      // A look-up in libtorch takes milliseconds, and only the ends of a stretch are shown.
      const bool shown = i == 0 || !IsLibraryModule(address.module) ||
                         (i + 1 < addresses.size() && !IsLibraryModule(addresses[i + 1].module));
      if (known.empty() && shown)
        known.push_back({ExportedName(address.module, address.offset), "", 0});
      for (const Symbol& symbol : known.empty() ? std::vector<Symbol>(1) : known) {
        frames.push_back({address.module.empty() ? OwnProgram() : address.module, address.digits,
                          symbol.function, symbol.file, symbol.line});
      }
    }
  }
  return table;
}

}  // namespace ranktest::internal
