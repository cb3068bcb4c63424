// Memory of libtorch's allocator that the program holds by a plain pointer.

#include <map>
#include <mutex>

#include <c10/cuda/CUDACachingAllocator.h>

namespace c10::cuda::inline emulated::CUDACachingAllocator {
namespace {

struct Lent {
  std::mutex mutex;
  std::map<void*, DataPtr> blocks;
};

Lent& TheLent() {
  static auto* const lent = new Lent;
  return *lent;
}

}  // namespace

void* raw_alloc(std::size_t bytes) {
  if (bytes == 0) return nullptr;
  DataPtr block = get()->allocate(bytes);
  void* const pointer = block.get();
  const std::scoped_lock lock(TheLent().mutex);
  TheLent().blocks.emplace(pointer, std::move(block));
  return pointer;
}

void raw_delete(void* pointer) {
  const std::scoped_lock lock(TheLent().mutex);
  TORCH_CHECK(pointer == nullptr || TheLent().blocks.erase(pointer) > 0,
              "invalid device pointer: ", pointer);
}

}  // namespace c10::cuda::inline emulated::CUDACachingAllocator
