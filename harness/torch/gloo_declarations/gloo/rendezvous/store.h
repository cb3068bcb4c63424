// Stands in for Gloo's header, with what ProcessGroupGloo.hpp overrides. Only libtorch makes and
// calls such stores; this class's table of virtual functions need not be the real one's.
#pragma once

#include <chrono>
#include <string>
#include <vector>

namespace gloo::rendezvous {

class Store {
 public:
  virtual ~Store() = default;
  virtual void set(const std::string& key, const std::vector<char>& value) = 0;
  virtual std::vector<char> get(const std::string& key) = 0;
  virtual void wait(const std::vector<std::string>& keys) = 0;
  virtual void wait(const std::vector<std::string>& keys,
                    const std::chrono::milliseconds& limit) = 0;
};

}  // namespace gloo::rendezvous
