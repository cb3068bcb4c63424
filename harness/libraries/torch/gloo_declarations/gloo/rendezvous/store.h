// Stands in for Gloo's header, with what ProcessGroupGloo.hpp overrides. The code is in libtorch.
#pragma once

// Only a Gloo that is recent enough for libtorch has this file.
#if __has_include(<gloo/common/store.h>)
#include_next <gloo/rendezvous/store.h>
#else

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#define GLOO_STORE_HAS_STORE_V2 1

namespace gloo::rendezvous {

// The functions have the order of libtorch's table, which tests/assumptions/gloo_test.cc tries.
// wait_get() keeps GlooStore abstract, so no program makes a second table that could replace that.
class Store {
  using Bytes = std::vector<char>;
  using Keys = std::vector<std::string>;

 public:
  virtual ~Store() = default;
  virtual void set(const std::string&, const Bytes&) = 0;
  virtual Bytes get(const std::string&) = 0;
  virtual Bytes wait_get(const std::string&, const std::chrono::milliseconds&) = 0;
  virtual void wait(const Keys&, const std::chrono::milliseconds&) = 0;
  virtual bool has_v2_support() = 0;
  virtual std::vector<Bytes> multi_get(const Keys&) = 0;
  virtual void multi_set(const Keys&, const std::vector<Bytes>&) = 0;
  virtual void append(const std::string&, const Bytes&) = 0;
  virtual std::int64_t add(const std::string&, std::int64_t) = 0;
  virtual void wait(const Keys&) = 0;
};

}  // namespace gloo::rendezvous

#endif
