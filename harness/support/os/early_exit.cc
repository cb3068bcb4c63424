#include "harness/support/os/early_exit.h"

#include <link.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <ranges>
#include <span>
#include <string_view>
#include <vector>

namespace ranktest::internal {
namespace {

void (*end_of_exit)(int status) = nullptr;
int exit_status = 0;

using Finalizer = void (*)();

// The program, or a shared library.
struct Module {
  std::string_view name;  // Without its folder.
  std::vector<std::string_view> needed;
  std::span<const Finalizer> finalizers;  // They run from the back.
  bool is_own = false;                    // It holds this code.
};

// NOLINTBEGIN(performance-no-int-to-ptr)
Module ReadModule(const dl_phdr_info& info) {
  const std::string_view path = info.dlpi_name;
  Module module{path.substr(path.rfind('/') + 1), {}, {}};
  const ElfW(Dyn)* dynamic = nullptr;
  for (const auto& segment : std::span(info.dlpi_phdr, info.dlpi_phnum)) {
    const std::uintptr_t begin = info.dlpi_addr + segment.p_vaddr;
    if (segment.p_type == PT_DYNAMIC) dynamic = reinterpret_cast<const ElfW(Dyn)*>(begin);
    if (reinterpret_cast<std::uintptr_t>(&exit_status) - begin < segment.p_memsz)
      module.is_own = true;
  }
  std::array<std::uintptr_t, DT_NUM> values{};
  std::vector<std::uintptr_t> needed;
  for (const auto* entry = dynamic; entry != nullptr && entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag == DT_NEEDED) needed.push_back(entry->d_un.d_val);
    if (entry->d_tag < DT_NUM)
      values.at(static_cast<std::size_t>(entry->d_tag)) = entry->d_un.d_val;
  }
  // The loader has made some of the addresses absolute.
  const std::uintptr_t names =
      values[DT_STRTAB] + (values[DT_STRTAB] < info.dlpi_addr ? info.dlpi_addr : 0);
  for (const std::uintptr_t offset : needed)
    module.needed.emplace_back(reinterpret_cast<const char*>(names + offset));
  module.finalizers = {reinterpret_cast<const Finalizer*>(info.dlpi_addr + values[DT_FINI_ARRAY]),
                       values[DT_FINI_ARRAYSZ] / sizeof(Finalizer)};
  return module;
}
// NOLINTEND(performance-no-int-to-ptr)

bool IsLeftAlone(const Module& module) {
  // A sanitizer's runtime would look for leaks, which the caller may not want.
  constexpr auto kPrefixes =
      std::to_array<std::string_view>({"libtorch.", "libtorch_", "libc10", "libgloo", "libstdc++",
                                       "libasan", "liblsan", "libtsan", "libubsan", "libclang_rt"});
  return std::ranges::any_of(kPrefixes,
                             [&](auto prefix) { return module.name.starts_with(prefix); });
}

// Appends what `module` needs and then itself, unless they have been `seen`.
void AddWithNeeded(const Module& module, const std::vector<Module>& all,
                   std::vector<const Module*>& seen, std::vector<const Module*>& order) {
  if (std::ranges::count(seen, &module) > 0) return;
  seen.push_back(&module);
  for (const std::string_view name : module.needed | std::views::reverse) {
    const auto found = std::ranges::find(all, name, &Module::name);
    if (found != all.end()) AddWithNeeded(*found, all, seen, order);
  }
  order.push_back(&module);
}

// Those that the loader would run after this module's, but for libtorch's and what that needs.
std::vector<Finalizer> ListFinalizers() {
  std::vector<Module> all;
  dl_iterate_phdr(
      [](dl_phdr_info* info, std::size_t /*size*/, void* modules) {
        static_cast<std::vector<Module>*>(modules)->push_back(ReadModule(*info));
        return 0;
      },
      &all);
  std::vector<const Module*> seen;
  std::vector<const Module*> order;
  for (const Module& module : all | std::views::filter(IsLeftAlone))
    AddWithNeeded(module, all, seen, order);
  order.clear();
  // The loader's order of initialisation, whose reverse is that of the exit.
  for (const Module& module : all | std::views::reverse) AddWithNeeded(module, all, seen, order);
  order.erase(std::ranges::find_if(order, &Module::is_own), order.end());
  std::vector<Finalizer> finalizers;
  for (const Module* module : order | std::views::reverse)
    finalizers.insert(finalizers.end(), module->finalizers.rbegin(), module->finalizers.rend());
  return finalizers;
}

const std::vector<Finalizer>& Finalizers() {
  static const auto* const finalizers = new std::vector(ListFinalizers());
  return *finalizers;
}

// The last that runs in this module. The program's own static objects are gone by then, and so are
// those of the libraries that it has loaded itself.
[[gnu::destructor(101)]] void EndExitEarly() {
  if (end_of_exit == nullptr) return;
  for (const Finalizer finalize : Finalizers()) finalize();
  end_of_exit(exit_status);
}

}  // namespace

void EndExitWith(void (*end)(int status)) {
  end_of_exit = end;
  on_exit([](int status, void* /*argument*/) { exit_status = status; }, nullptr);
}

void PrepareEarlyExits() { Finalizers(); }

}  // namespace ranktest::internal
