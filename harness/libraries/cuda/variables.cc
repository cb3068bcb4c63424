#include "harness/libraries/cuda/variables.h"

#include <map>

#include "harness/emulator/gpu/own_gpus.h"
#include "harness/emulator/kernels/fat_binary.h"
#include "harness/libraries/cuda/errors.h"
#include "harness/libraries/cuda/lazy_loading.h"

namespace ranktest::internal {
namespace {

// In place of a GPU.
constexpr int kOnAllGpus = -1;

struct DeviceVariables {
  // One variable's first value may be the address of another.
  std::recursive_mutex mutex;
  std::map<std::pair<const ptx::Variable*, int>, std::shared_ptr<gpu::Allocation>> of_this_case;
  std::multimap<const Binary*, std::pair<DeviceSymbol*, void**>> managed;
  std::once_flag renewed;

  static DeviceVariables& Get() {
    static auto* const variables = new DeviceVariables;
    return *variables;
  }

  void Forget(const std::function<bool(int gpu)>& is_meant) {
    const std::scoped_lock lock(mutex);
    std::erase_if(of_this_case, [&](const auto& entry) {
      if (is_meant(entry.first.second)) TheGpus().Free(entry.second);
      return is_meant(entry.first.second);
    });
  }
};

void PointAt(Binary& binary) {
  DeviceVariables& all = DeviceVariables::Get();
  const std::scoped_lock lock(all.mutex);
  for (auto [entry, end] = all.managed.equal_range(&binary); entry != end; ++entry) {
    const auto [symbol, pointer] = entry->second;
    if (symbol->variable() == nullptr) throw ptx::Damaged("there is none");
    *pointer = gpu::AsPointer(MemoryOf(binary.module(), *symbol->variable(), 0)->begin);
  }
}

// The bytes of the variable that the host knows by this address.
char* BytesOf(const void* address, std::size_t offset, std::size_t bytes,
              std::size_t* size = nullptr) try {
  std::shared_ptr<gpu::Allocation> memory = TheGpus().memory().Find(address);
  if (DeviceSymbol* const symbol = DeviceSymbol::Find(address);
      symbol != nullptr && symbol->variable() != nullptr) {
    memory = MemoryOf(symbol->binary->module(), *symbol->variable(), CurrentGpu());
    LoadsLazily(symbol->binary);
  }
  Require(memory && memory->is_of_kernels, cudaErrorInvalidSymbol,
          "it is no variable of device code, or its file was compiled without PTX");
  Require(offset <= memory->bytes && bytes <= memory->bytes - offset, cudaErrorInvalidValue,
          "the bytes run past the end of the variable");
  if (size != nullptr) *size = memory->bytes;
  return gpu::AsPointer(memory->begin + offset);
} catch (const ptx::Damaged& error) {
  throw CudaError(cudaErrorInvalidPtx, error.what());
}

// `copy` gets the address.
cudaError_t CopyWith(const char* name, const void* symbol, std::size_t offset, std::size_t bytes,
                     const std::function<cudaError_t(char*)>& copy) {
  char* address = nullptr;
  const cudaError_t error = CudaCall(name, [&] { address = BytesOf(symbol, offset, bytes); });
  return error == cudaSuccess ? copy(address) : error;
}

}  // namespace

std::shared_ptr<gpu::Allocation> MemoryOf(const ptx::Module& module, const ptx::Variable& variable,
                                          int gpu) {
  DeviceVariables& all = DeviceVariables::Get();
  std::call_once(all.renewed, AtBeginOfEachGpuCase,
                 [&all] { all.Forget([](int /*gpu*/) { return true; }); });
  const std::scoped_lock lock(all.mutex);
  const std::pair key(&variable, variable.is_managed ? kOnAllGpus : gpu);
  if (const auto known = all.of_this_case.find(key); known != all.of_this_case.end())
    return known->second;
  using Kind = gpu::Allocation::Kind;
  const auto memory = all.of_this_case[key] =
      TheGpus().Allocate({variable.is_managed ? Kind::kManaged : Kind::kRaw, gpu,
                          std::max<std::size_t>(variable.bytes, 1), 0, nullptr, true, true});
  module.Initialize(
      variable, memory->Reach(memory->begin, memory->bytes),
      [&](const ptx::Variable& other) { return MemoryOf(module, other, gpu)->begin; });
  return memory;
}

void ForgetVariablesOf(int gpu) {
  DeviceVariables::Get().Forget([gpu](int own) { return own == gpu; });
}

void AddManagedVariable(DeviceSymbol& symbol, void** pointer) {
  const std::scoped_lock lock(DeviceVariables::Get().mutex);
  DeviceVariables::Get().managed.emplace(symbol.binary, std::pair(&symbol, pointer));
}

bool PointAtManagedVariables(Binary& binary) try {
  if (VisibleGpus() == 0) return false;
  PointAt(binary);
  AtBeginOfEachGpuCase([&binary] { PointAt(binary); });
  return true;
} catch (const ptx::Damaged& error) {
  ReportGpuMisuse(
      {"host code", CallerSite(),
       std::string("used a __managed__ variable whose PTX cannot be read: ") + error.what(),
       "Compile its file with PTX, as by -arch=sm_80.", "", 0, true});
  return false;
}

}  // namespace ranktest::internal

using namespace ranktest::internal;  // NOLINT(google-build-using-namespace)

cudaError_t cudaGetSymbolAddress(void** pointer, const void* symbol) {
  return CudaCall(__func__, [&] { Out(pointer) = BytesOf(symbol, 0, 0); });
}

cudaError_t cudaGetSymbolSize(size_t* bytes, const void* symbol) {
  return CudaCall(__func__, [&] { BytesOf(symbol, 0, 0, &Out(bytes)); });
}

// NOLINTBEGIN(readability-identifier-naming, misc-use-internal-linkage)
extern "C" {

// NOLINTBEGIN(readability-redundant-declaration): only in a unity build.
cudaError_t cudaMemcpy_ptds(void*, const void*, size_t, cudaMemcpyKind);
cudaError_t cudaMemcpyAsync_ptsz(void*, const void*, size_t, cudaMemcpyKind, cudaStream_t);
// NOLINTEND(readability-redundant-declaration)

cudaError_t cudaMemcpyToSymbol(const void* symbol, const void* source, size_t bytes, size_t offset,
                               cudaMemcpyKind kind) {
  return CopyWith(__func__, symbol, offset, bytes,
                  [&](char* own) { return cudaMemcpy(own, source, bytes, kind); });
}

cudaError_t cudaMemcpyFromSymbol(void* target, const void* symbol, size_t bytes, size_t offset,
                                 cudaMemcpyKind kind) {
  return CopyWith(__func__, symbol, offset, bytes,
                  [&](char* own) { return cudaMemcpy(target, own, bytes, kind); });
}

cudaError_t cudaMemcpyToSymbolAsync(const void* symbol, const void* source, size_t bytes,
                                    size_t offset, cudaMemcpyKind kind, cudaStream_t stream) {
  return CopyWith(__func__, symbol, offset, bytes,
                  [&](char* own) { return cudaMemcpyAsync(own, source, bytes, kind, stream); });
}

cudaError_t cudaMemcpyFromSymbolAsync(void* target, const void* symbol, size_t bytes, size_t offset,
                                      cudaMemcpyKind kind, cudaStream_t stream) {
  return CopyWith(__func__, symbol, offset, bytes,
                  [&](char* own) { return cudaMemcpyAsync(target, own, bytes, kind, stream); });
}

cudaError_t cudaMemcpyToSymbol_ptds(const void* symbol, const void* source, size_t bytes,
                                    size_t offset, cudaMemcpyKind kind) {
  return CopyWith(__func__, symbol, offset, bytes,
                  [&](char* own) { return cudaMemcpy_ptds(own, source, bytes, kind); });
}

cudaError_t cudaMemcpyFromSymbol_ptds(void* target, const void* symbol, size_t bytes, size_t offset,
                                      cudaMemcpyKind kind) {
  return CopyWith(__func__, symbol, offset, bytes,
                  [&](char* own) { return cudaMemcpy_ptds(target, own, bytes, kind); });
}

cudaError_t cudaMemcpyToSymbolAsync_ptsz(const void* symbol, const void* source, size_t bytes,
                                         size_t offset, cudaMemcpyKind kind, cudaStream_t stream) {
  return CopyWith(__func__, symbol, offset, bytes, [&](char* own) {
    return cudaMemcpyAsync_ptsz(own, source, bytes, kind, stream);
  });
}

cudaError_t cudaMemcpyFromSymbolAsync_ptsz(void* target, const void* symbol, size_t bytes,
                                           size_t offset, cudaMemcpyKind kind,
                                           cudaStream_t stream) {
  return CopyWith(__func__, symbol, offset, bytes, [&](char* own) {
    return cudaMemcpyAsync_ptsz(target, own, bytes, kind, stream);
  });
}
}
// NOLINTEND(readability-identifier-naming, misc-use-internal-linkage)
