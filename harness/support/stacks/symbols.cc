#include "harness/support/stacks/symbols.h"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <charconv>
#include <filesystem>
#include <sstream>

#include <boost/core/demangle.hpp>

#include "harness/support/os/program.h"

namespace ranktest::internal {
namespace {

std::string FindAddr2line() {
  // The build's own understands the debug information of the build's compiler.
  for (const char* name : {RANKTEST_ADDR2LINE, "addr2line", "llvm-addr2line"}) {
    if (std::string path = FindProgram(name); !path.empty()) return path;
  }
  return "";
}

// `place` is "file:line", with "??" and "?" for the unknown, and perhaps a remark after it.
Symbol ParseSymbol(const std::string& function, std::string place) {
  Symbol symbol;
  if (function != "??") symbol.function = function;
  place = place.substr(0, place.find(" (discriminator"));
  const std::size_t colon = place.rfind(':');
  if (colon == std::string::npos) return symbol;
  std::from_chars(place.data() + colon + 1, place.data() + place.size(), symbol.line);
  if (symbol.line > 0)
    symbol.file = std::filesystem::path(place.substr(0, colon)).lexically_normal();
  return symbol;
}

}  // namespace

std::string ExportedName(const std::string& module, std::uintptr_t offset) {
  void* const handle = dlopen(module.empty() ? nullptr : module.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr) return "";
  link_map* map = nullptr;
  Dl_info info{};
  const bool found = dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&map)) == 0 &&
                     // NOLINTNEXTLINE(performance-no-int-to-ptr)
                     dladdr(reinterpret_cast<void*>(map->l_addr + offset), &info) != 0 &&
                     info.dli_sname != nullptr;
  const std::string name = found ? info.dli_sname : "";
  dlclose(handle);
  return name.starts_with("_Z") ? boost::core::demangle(name.c_str()) : name;
}

std::map<std::uintptr_t, std::vector<Symbol>> ReadDebugInfo(
    const std::string& module, const std::set<std::uintptr_t>& offsets) {
  std::string output;
  try {
    const std::string path = module.empty() ? "/proc/" + std::to_string(getpid()) + "/exe"
                                            : std::filesystem::absolute(module).string();
    std::vector<std::string> arguments{"-a", "-f", "-i", "-C", "-e", path};
    for (const std::uintptr_t offset : offsets) {
      std::ostringstream address;
      address << "0x" << std::hex << offset;
      arguments.push_back(address.str());
    }
    output = OutputOf(FindAddr2line(), arguments, std::chrono::seconds(30));
  } catch (const std::runtime_error&) {
    return {};  // The report does with names and addresses.
  }

  std::map<std::uintptr_t, std::vector<Symbol>> symbols;
  std::vector<Symbol>* current = nullptr;
  std::istringstream lines(output);
  for (std::string line, place; std::getline(lines, line);) {
    if (line.starts_with("0x")) {
      current = &symbols[std::stoull(line, nullptr, 16)];
    } else if (current != nullptr && line.find("addr2line: ") == std::string::npos &&
               std::getline(lines, place)) {
      current->push_back(ParseSymbol(line, place));
    }
  }
  return symbols;
}

}  // namespace ranktest::internal
