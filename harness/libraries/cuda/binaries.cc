#include "harness/libraries/cuda/binaries.h"

#include <dlfcn.h>

#include <deque>
#include <unordered_map>

#include <boost/core/demangle.hpp>

#include "harness/emulator/kernels/decoder.h"
#include "harness/emulator/kernels/fat_binary.h"
#include "harness/libraries/cuda/variables.h"
#include "harness/support/stacks/frame.h"

namespace ranktest::internal {
namespace {

// It is filled during static initialisation, and by each library that is loaded later.
struct Registry {
  std::mutex mutex;
  std::deque<Binary> binaries;
  std::deque<DeviceSymbol> symbols;
  std::unordered_map<const void*, DeviceSymbol*> by_address;

  static Registry& Get() {
    static auto* const registry = new Registry;
    return *registry;
  }

  // Several objects may have one template's kernel.
  DeviceSymbol& Add(const void* address, Binary* binary, const char* mangled) {
    const std::scoped_lock lock(mutex);
    DeviceSymbol*& symbol = by_address[address];
    if (symbol == nullptr) symbol = &symbols.emplace_back(binary, mangled);
    return *symbol;
  }
};

}  // namespace

const ptx::Module& Binary::module() {
  const std::scoped_lock lock(mutex_);
  if (module_) return *module_;
  std::vector<std::string> texts;
  for (const std::string_view binary : ptx::BinariesOf(wrapper_))
    texts.push_back(ptx::UnpackPtx(binary));
  return *(module_ = std::make_unique<ptx::Module>(std::move(texts)));
}

DeviceSymbol* DeviceSymbol::Find(const void* address) {
  Registry& registry = Registry::Get();
  const std::scoped_lock lock(registry.mutex);
  const auto found = registry.by_address.find(address);
  return found == registry.by_address.end() ? nullptr : found->second;
}

DeviceSymbol& DeviceSymbol::OfKernel(const void* address) {
  if (DeviceSymbol* const known = Find(address)) return *known;
  Dl_info info{};
  return Registry::Get().Add(
      address, nullptr,
      dladdr(address, &info) != 0 && info.dli_saddr == address ? info.dli_sname : "kernel");
}

const std::string& DeviceSymbol::name() {
  const std::scoped_lock lock(mutex_);
  if (name_.empty()) name_ = ShortFunctionName(boost::core::demangle(mangled_));
  return name_;
}

const DeviceSymbol::Code* DeviceSymbol::code() {
  const std::scoped_lock lock(mutex_);
  if (code_ || binary == nullptr) return code_.get();
  const ptx::Symbol symbol = binary->module().Find(mangled_);
  if (const auto* const function = std::get_if<const ptx::Function*>(&symbol))
    code_ = std::make_unique<Code>(Code{*function, ptx::Decode(binary->module(), **function)});
  return code_.get();
}

const ptx::Variable* DeviceSymbol::variable() {
  const ptx::Symbol symbol = binary == nullptr ? ptx::Symbol() : binary->module().Find(mangled_);
  return std::holds_alternative<const ptx::Variable*>(symbol)
             ? std::get<const ptx::Variable*>(symbol)
             : nullptr;
}

}  // namespace ranktest::internal

using namespace ranktest::internal;  // NOLINT(google-build-using-namespace)

// NOLINTBEGIN(*-reserved-identifier, *-identifier-naming, misc-use-internal-linkage)
extern "C" {

Binary* __cudaRegisterFatBinary(const void* wrapper) {
  const std::scoped_lock lock(Registry::Get().mutex);
  return &Registry::Get().binaries.emplace_back(wrapper);
}

void __cudaRegisterFatBinaryEnd(Binary* /*binary*/) {}

// Another library may be loaded at the same addresses.
void __cudaUnregisterFatBinary(Binary* binary) {
  const std::scoped_lock lock(Registry::Get().mutex);
  std::erase_if(Registry::Get().by_address,
                [&](const auto& entry) { return entry.second->binary == binary; });
}

void __cudaRegisterFunction(Binary* binary, const void* kernel, char* /*on_gpu*/,
                            const char* name) {
  Registry::Get().Add(kernel, binary, name);
}

void __cudaRegisterVar(Binary* binary, const void* shadow, char* /*on_gpu*/, const char* name) {
  Registry::Get().Add(shadow, binary, name);
}

void __cudaRegisterManagedVar(Binary* binary, void** pointer, char* /*on_gpu*/, const char* name) {
  AddManagedVariable(Registry::Get().Add(static_cast<const void*>(pointer), binary, name), pointer);
}

// The host's first use of one of its __managed__ variables calls it.
char __cudaInitModule(Binary* binary) {
  binary->is_loaded_by_host = true;
  return PointAtManagedVariables(*binary) ? 1 : 0;
}
}
// NOLINTEND(*-reserved-identifier, *-identifier-naming, misc-use-internal-linkage)
