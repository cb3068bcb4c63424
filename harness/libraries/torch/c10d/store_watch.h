// What the harness does around the operations of the case's store.
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <torch/csrc/distributed/c10d/Store.hpp>

namespace ranktest::internal {

// While one exists, further operations of its thread are the store's own, and are not watched.
class StoreOperation {
 public:
  // `read` is the key of an operation that changes nothing.
  explicit StoreOperation(const std::string* read = nullptr);
  StoreOperation(const StoreOperation&) = delete;
  StoreOperation& operator=(const StoreOperation&) = delete;
  ~StoreOperation();

  // False for what the harness or a backend's worker does.
  bool is_the_tests() const { return is_the_tests_; }

  // `finish` is the store's own operation, which waits for keys. A wait that nothing else would
  // end is polled first, so that it can be proven to be in vain: each look() returns a key that is
  // missing, if any, and each pause() sleeps for at most so long.
  void Wait(std::chrono::milliseconds timeout,
            const std::function<std::optional<std::string>()>& look,
            const std::function<void(std::chrono::milliseconds)>& pause,
            const std::function<void()>& finish) const;

  // Gloo's constructor writes the rank's address, and then reads those of the others. If the key
  // has been written before, it may read another group's.
  void BeforeSet(c10d::Store& store, const std::string& key,
                 const std::vector<std::uint8_t>& value) const;
  void BeforeRead(const std::string& key) const;

 private:
  bool is_outermost_;
  bool is_the_tests_;
};

}  // namespace ranktest::internal
