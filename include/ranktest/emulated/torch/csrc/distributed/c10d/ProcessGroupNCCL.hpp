// Takes the place of the header of this name, which needs a CUDA toolkit and NCCL.
#pragma once

#include <nccl.h>

#include <chrono>

#include <ATen/cuda/CUDAContext.h>
#include <ATen/cuda/CUDAEvent.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>
#include <ranktest/detail/backend_adapter.h>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>

namespace c10d::inline emulated {

inline constexpr const char* NCCL_BACKEND_NAME = "nccl";

inline constexpr std::chrono::milliseconds kProcessGroupNCCLDefaultTimeout =
    std::chrono::minutes(10);

// Its calls get all of ranktest's checks. Its options are kept, and change nothing.
class ProcessGroupNCCL : public ranktest::internal::BackendAdapter {
 public:
  struct Options : Backend::Options {
    explicit Options(bool high_priority = false)
        : Backend::Options(NCCL_BACKEND_NAME, kProcessGroupNCCLDefaultTimeout),
          is_high_priority_stream(high_priority) {}
    static c10::intrusive_ptr<Options> create(bool high_priority = false) {
      return c10::make_intrusive<Options>(high_priority);
    }

    bool is_high_priority_stream;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    c10::intrusive_ptr<ProcessGroupNCCL> split_from;
    int split_color = NCCL_SPLIT_NOCOLOR - 1;
  };

  ProcessGroupNCCL(const c10::intrusive_ptr<Store>& store, int rank, int size,
                   c10::intrusive_ptr<Options> options = Options::create());

  c10::intrusive_ptr<Options> getOptions() { return options_; }
  c10::intrusive_ptr<Backend::Options> getBackendOptions() override { return options_; }
  bool supportsCoalescing() const override { return true; }
  c10::intrusive_ptr<Store> getStore() { return store_; }
  void startCoalescing() override { inner().startCoalescing(); }
  c10::intrusive_ptr<Work> endCoalescing() override { return inner().endCoalescing(); }
  c10::intrusive_ptr<Backend> split(const c10::intrusive_ptr<Store>& store,
                                    const std::vector<int>& ranks,
                                    const c10::intrusive_ptr<Backend::Options>& options) override {
    return inner().split(store, ranks, options);
  }

  ranktest::internal::Membership membership() override {
    return dynamic_cast<BackendAdapter&>(inner()).membership();
  }

 protected:
  c10::intrusive_ptr<Work> Handle(ranktest::internal::Request request) override;

 private:
  c10::intrusive_ptr<Store> store_;
  c10::intrusive_ptr<Options> options_;
};

}  // namespace c10d::inline emulated
