#include "harness/frontends/python/exports.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <span>
#include <stdexcept>
#include <string>
#include <system_error>

namespace ranktest::internal::python {
namespace {

// Of the loaded segment that holds the address.
int ProtectionAt(ElfW(Addr) address) {
  return dl_iterate_phdr(
      [](dl_phdr_info* file, std::size_t /*size*/, void* wanted) {
        for (const ElfW(Phdr) & part : std::span(file->dlpi_phdr, file->dlpi_phnum)) {
          if (part.p_type == PT_LOAD &&
              *static_cast<ElfW(Addr)*>(wanted) - file->dlpi_addr - part.p_vaddr < part.p_memsz)
            return PROT_READ | ((part.p_flags & PF_W) != 0 ? PROT_WRITE : 0) |
                   ((part.p_flags & PF_X) != 0 ? PROT_EXEC : 0);
        }
        return 0;
      },
      &address);
}

}  // namespace

void* ReplaceExport(const char* name, void* replacement) {
  void* const real = dlsym(RTLD_DEFAULT, name);
  Dl_info file{};
  ElfW(Sym)* symbol = nullptr;
  if (dladdr1(real, &file, reinterpret_cast<void**>(&symbol), RTLD_DL_SYMENT) == 0 ||
      symbol == nullptr)
    throw std::runtime_error(std::string("This Python does not export ") + name);

  const auto address = reinterpret_cast<ElfW(Addr)>(&symbol->st_value);
  char* const page =
      reinterpret_cast<char*>(&symbol->st_value) - address % static_cast<unsigned>(getpagesize());
  const int protection = ProtectionAt(address);
  if (mprotect(page, 1, protection | PROT_WRITE) != 0)
    throw std::system_error(errno, std::generic_category(), "mprotect");
  symbol->st_value +=
      reinterpret_cast<ElfW(Addr)>(replacement) - reinterpret_cast<ElfW(Addr)>(real);
  mprotect(page, 1, protection);
  return real;
}

}  // namespace ranktest::internal::python
