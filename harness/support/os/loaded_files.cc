#include "harness/support/os/loaded_files.h"

#include <link.h>
#include <sys/stat.h>

#include <algorithm>
#include <functional>
#include <span>
#include <vector>

namespace ranktest::internal {

namespace {

std::string VersionOf(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return "";
  return std::to_string(status.st_dev) + " " + std::to_string(status.st_ino) + " " +
         std::to_string(status.st_ctim.tv_sec) + "." + std::to_string(status.st_ctim.tv_nsec);
}

using ProgramHeader = ElfW(Phdr);

void ForEachModule(std::function<void(const dl_phdr_info&, std::span<const ProgramHeader>)> visit) {
  dl_iterate_phdr(
      [](dl_phdr_info* module, std::size_t, void* data) {
        (*static_cast<decltype(visit)*>(data))(*module, {module->dlpi_phdr, module->dlpi_phnum});
        return 0;
      },
      &visit);
}

template <typename T>
const T* At(const dl_phdr_info& module, std::uintptr_t offset) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<const T*>(module.dlpi_addr + offset);
}

// ASan would object to the gaps that it leaves between constants, also within memmem().
[[gnu::no_sanitize_address]] bool Holds(const char* bytes, std::size_t size,
                                        std::string_view text) {
  for (std::size_t at = 0; at + text.size() <= size; ++at) {
    std::size_t same = 0;
    while (same < text.size() && bytes[at + same] == text[same]) ++same;
    if (same == text.size()) return true;
  }
  return false;
}

}  // namespace

std::set<std::string> NeededLibraries() {
  std::set<std::string> names;
  ForEachModule([&](const dl_phdr_info& module, std::span<const ProgramHeader> headers) {
    const auto dynamic = std::ranges::find(headers, PT_DYNAMIC, &ProgramHeader::p_type);
    if (dynamic == headers.end()) return;
    std::vector<std::uintptr_t> needed;
    std::uintptr_t strings = 0;
    for (const auto* tag = At<ElfW(Dyn)>(module, dynamic->p_vaddr); tag->d_tag != DT_NULL; ++tag) {
      if (tag->d_tag == DT_NEEDED) needed.push_back(tag->d_un.d_val);
      if (tag->d_tag == DT_STRTAB) strings = tag->d_un.d_ptr;
    }
    // The loader has made an address of it, unless the section cannot be written.
    if (strings >= module.dlpi_addr) strings -= module.dlpi_addr;
    for (const std::uintptr_t name : needed) names.emplace(At<char>(module, strings + name));
  });
  return names;
}

bool HasConstant(const void* code, std::string_view text) {
  bool has = false;
  ForEachModule([&](const dl_phdr_info& module, std::span<const ProgramHeader> headers) {
    const auto holds_code = [&](const ProgramHeader& h) {
      return h.p_type == PT_LOAD &&
             reinterpret_cast<std::uintptr_t>(code) - module.dlpi_addr - h.p_vaddr < h.p_memsz;
    };
    const auto holds_text = [&](const ProgramHeader& h) {
      return h.p_type == PT_LOAD && (h.p_flags & (PF_R | PF_W)) == PF_R &&
             Holds(At<char>(module, h.p_vaddr), h.p_filesz, text);
    };
    has = has ||
          (std::ranges::any_of(headers, holds_code) && std::ranges::any_of(headers, holds_text));
  });
  return has;
}

LoadedFiles::LoadedFiles(const std::string& program)
    : versions_{{program, VersionOf("/proc/self/exe")}} {
  ForEachModule([this](const dl_phdr_info& module, std::span<const ProgramHeader> /*headers*/) {
    versions_[module.dlpi_name] = VersionOf(module.dlpi_name);
  });
}

bool LoadedFiles::Changed() const {
  return std::ranges::any_of(versions_,
                             [](const auto& file) { return VersionOf(file.first) != file.second; });
}

}  // namespace ranktest::internal
