// Takes the place of the header of this name, which needs a CUDA toolkit and NCCL.
#pragma once

#include <chrono>

#include <ranktest/detail/backend_adapter.h>
#include <ranktest/emulated/cuda_classes.h>
#include <torch/csrc/distributed/c10d/Store.hpp>

namespace c10d::inline emulated {

inline constexpr const char* NCCL_BACKEND_NAME = "nccl";

// Its calls get all of ranktest's checks. Unlike the real one, it connects in its constructor,
// which therefore waits for the other members.
class ProcessGroupNCCL : public ranktest::internal::BackendAdapter {
 public:
  struct Options : Backend::Options {
    explicit Options(bool high_priority = false)
        : Backend::Options(NCCL_BACKEND_NAME, std::chrono::minutes(10)),
          is_high_priority_stream(high_priority) {}
    static c10::intrusive_ptr<Options> create(bool high_priority = false) {
      return c10::make_intrusive<Options>(high_priority);
    }

    bool is_high_priority_stream;
  };

  ProcessGroupNCCL(const c10::intrusive_ptr<Store>& store, int rank, int size,
                   c10::intrusive_ptr<Options> options = Options::create());

  c10::intrusive_ptr<Options> getOptions() { return options_; }
  c10::intrusive_ptr<Backend::Options> getBackendOptions() override { return options_; }
  bool supportsCoalescing() const override { return true; }
  void startCoalescing() override { inner().startCoalescing(); }
  c10::intrusive_ptr<Work> endCoalescing() override { return inner().endCoalescing(); }

 protected:
  c10::intrusive_ptr<Work> Handle(ranktest::internal::Request request) override;

 private:
  c10::intrusive_ptr<Options> options_;
};

}  // namespace c10d::inline emulated
