# Sets `result` to the sources in these folders of harness/, but not to those in folders within.
function(_ranktest_list_sources result)
  list(TRANSFORM ARGN APPEND "/*.cc")
  file(GLOB sources RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" CONFIGURE_DEPENDS ${ARGN})
  set(${result} "${sources}" PARENT_SCOPE)
endfunction()

_ranktest_list_sources(runner_sources support/* runner/*)
_ranktest_list_sources(core_sources frontends/gtest frontends/ctest)
list(REMOVE_ITEM core_sources frontends/ctest/client.cc)
_ranktest_list_sources(torch_sources libraries/torch libraries/torch/c10d libraries/torch/nccl frontends/gtest/torch)
list(REMOVE_ITEM torch_sources libraries/torch/nccl/real_gpus.cc)
_ranktest_list_sources(emulator_sources emulator emulator/* libraries/cuda libraries/nccl)
_ranktest_list_sources(emulated_gpu_sources libraries/torch/device)
