// Takes the place of the header of this name, which needs a CUDA toolkit and NCCL.
#pragma once

#include <nccl.h>

#include <chrono>
#include <map>
#include <string>
#include <vector>

#include <ATen/cuda/CUDAContext.h>
#include <ATen/cuda/CUDAEvent.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>
#include <ranktest/detail/backend_adapter.h>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>
#include <torch/csrc/distributed/c10d/Utils.hpp>

namespace c10d::inline emulated {

inline constexpr const char* NCCL_BACKEND_NAME = "nccl";

inline constexpr std::chrono::milliseconds kProcessGroupNCCLDefaultTimeout =
    std::chrono::minutes(10);

// The names of variables, some with an older one. Only the first has an effect here.
#define RANKTEST_VARIABLE(name, ...) inline const std::vector<std::string> name{#name, __VA_ARGS__};
RANKTEST_VARIABLE(TORCH_NCCL_BLOCKING_WAIT, "NCCL_BLOCKING_WAIT")
RANKTEST_VARIABLE(TORCH_NCCL_ASYNC_ERROR_HANDLING, "NCCL_ASYNC_ERROR_HANDLING")
RANKTEST_VARIABLE(TORCH_NCCL_DESYNC_DEBUG, "NCCL_DESYNC_DEBUG")
RANKTEST_VARIABLE(TORCH_NCCL_ENABLE_TIMING, "NCCL_ENABLE_TIMING")
RANKTEST_VARIABLE(TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK,
                  "NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK")
RANKTEST_VARIABLE(TORCH_NCCL_AVOID_RECORD_STREAMS, )
RANKTEST_VARIABLE(TORCH_NCCL_BCAST_UNIQUEID, )
RANKTEST_VARIABLE(TORCH_NCCL_COORD_CHECK_MILSEC, )
RANKTEST_VARIABLE(TORCH_NCCL_CUDA_EVENT_CACHE, )
RANKTEST_VARIABLE(TORCH_NCCL_DUMP_ON_TIMEOUT, )
RANKTEST_VARIABLE(TORCH_NCCL_ENABLE_MONITORING, )
RANKTEST_VARIABLE(TORCH_NCCL_EXTRA_DUMP_ON_EXEC, )
RANKTEST_VARIABLE(TORCH_NCCL_HEARTBEAT_TIMEOUT_SEC, )
RANKTEST_VARIABLE(TORCH_NCCL_HIGH_PRIORITY, )
RANKTEST_VARIABLE(TORCH_NCCL_LOG_CPP_STACK_ON_UNCLEAN_SHUTDOWN, )
RANKTEST_VARIABLE(TORCH_NCCL_NAN_CHECK, )
RANKTEST_VARIABLE(TORCH_NCCL_PROPAGATE_ERROR, )
RANKTEST_VARIABLE(TORCH_NCCL_RANKS_PER_ROOT, )
RANKTEST_VARIABLE(TORCH_NCCL_RETHROW_CUDA_ERRORS, )
RANKTEST_VARIABLE(TORCH_NCCL_TRACE_BUFFER_SIZE, )
RANKTEST_VARIABLE(TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC, )
#undef RANKTEST_VARIABLE

// Its calls get all of ranktest's checks. Of its options, only those of a split have an effect.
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
  bool isInitialized();
  // The ncclComm_t on the current GPU, or 0.
  std::int64_t getCommPtr();
  void performNocolorSplit(at::Device device);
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
  std::map<int, ncclComm_t> handles_;
};

}  // namespace c10d::inline emulated
