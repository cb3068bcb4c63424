// One of libtorch's stores, with the harness around each operation. It is still of that class, for
// code that casts it.
#pragma once

#include <thread>

#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "harness/libraries/torch/c10d/store_watch.h"

namespace ranktest::internal {

template <typename Base>
class WatchedStore : public Base {
 public:
  using Bytes = std::vector<std::uint8_t>;
  using Keys = std::vector<std::string>;
  using Connect = std::function<c10::intrusive_ptr<c10d::Store>(std::chrono::milliseconds timeout)>;

  template <typename... Arguments>
  explicit WatchedStore(Connect connect, const Arguments&... arguments)
      : Base(arguments...), connect_(std::move(connect)) {}

  c10::intrusive_ptr<c10d::Store> clone() override { return connect_(this->timeout_); }

  void set(const std::string& key, const Bytes& value) override {
    const StoreOperation operation;
    operation.BeforeSet(*this, key, value);
    Base::set(key, value);
    Flush(operation);
  }
  void append(const std::string& key, const Bytes& value) override {
    const StoreOperation operation;
    Base::append(key, value);
    Flush(operation);
  }
  void multiSet(const Keys& keys, const std::vector<Bytes>& values) override {
    const StoreOperation operation;
    Base::multiSet(keys, values);
    Flush(operation);
  }

  std::int64_t add(const std::string& key, std::int64_t value) override {
    const StoreOperation operation(value == 0 ? &key : nullptr);
    return Base::add(key, value);
  }
  // A loop that retries it is polling too.
  Bytes compareSet(const std::string& key, const Bytes& expected, const Bytes& desired) override {
    const StoreOperation operation(&key);
    return Base::compareSet(key, expected, desired);
  }
  bool deleteKey(const std::string& key) override {
    const StoreOperation operation;
    return Base::deleteKey(key);
  }
  bool check(const Keys& keys) override {
    const StoreOperation operation(keys.empty() ? nullptr : keys.data());
    return Base::check(keys);
  }

  Bytes get(const std::string& key) override {
    const StoreOperation operation(&key);
    Bytes value;
    Await(operation, {key}, this->timeout_, [&] { value = Base::get(key); });
    return value;
  }
  std::vector<Bytes> multiGet(const Keys& keys) override {
    const StoreOperation operation;
    std::vector<Bytes> values;
    Await(operation, keys, this->timeout_, [&] { values = Base::multiGet(keys); });
    return values;
  }
  void wait(const Keys& keys) override { wait(keys, this->timeout_); }
  void wait(const Keys& keys, const std::chrono::milliseconds& timeout) override {
    const StoreOperation operation;
    Await(operation, keys, timeout, [&] { Base::wait(keys, timeout); });
  }

 private:
  // A TCPStore does not wait for its server to take a write. A proof that a key is missing needs it
  // to have.
  void Flush(const StoreOperation& operation) {
    if (operation.is_the_tests() && std::is_same_v<Base, c10d::TCPStore>) Base::check({"ranktest"});
  }

  void Await(const StoreOperation& operation, const Keys& keys, std::chrono::milliseconds timeout,
             const std::function<void()>& finish) {
    constexpr bool kIsWoken = requires(Base& base) { base.Mark(); };
    [[maybe_unused]] std::uint32_t mark = 0;
    std::size_t first = 0;
    const auto look = [&]() -> std::optional<std::string> {
      if constexpr (kIsWoken) mark = Base::Mark();
      while (first < keys.size() && Base::check({keys[first]})) ++first;
      return first < keys.size() ? std::optional(keys[first]) : std::nullopt;
    };
    const auto pause = [&](std::chrono::milliseconds at_most) {
      if constexpr (kIsWoken) {
        Base::Pause(mark, at_most);
      } else {
        std::this_thread::sleep_for(at_most);
      }
    };
    for (const std::string& key : keys) operation.BeforeRead(key);
    operation.Wait(timeout, look, pause, finish);
  }

  Connect connect_;
};

}  // namespace ranktest::internal
