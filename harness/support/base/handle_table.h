// The objects of one kind for which the program holds handles.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <utility>

namespace ranktest::internal {

// Thread-safe.
template <typename T, typename Id, Id (*kNewId)()>
class BasicHandleTable {
 public:
  static BasicHandleTable& Get() {
    static auto* const table = new BasicHandleTable;
    return *table;
  }

  Id Add(std::shared_ptr<T> object, Id id = kNewId()) {
    const std::scoped_lock lock(mutex_);
    objects_[id] = std::move(object);
    return id;
  }
  // These two give null if there is none.
  std::shared_ptr<T> Find(Id id) {
    const std::scoped_lock lock(mutex_);
    const auto found = objects_.find(id);
    return found == objects_.end() ? nullptr : found->second;
  }
  std::shared_ptr<T> Take(Id id) {
    const std::scoped_lock lock(mutex_);
    auto node = objects_.extract(id);
    return node ? std::move(node.mapped()) : nullptr;
  }
  std::map<Id, std::shared_ptr<T>> TakeAll() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(objects_, {});
  }

 private:
  std::mutex mutex_;
  std::map<Id, std::shared_ptr<T>> objects_;
};

}  // namespace ranktest::internal
