set(CMAKE_UNITY_BUILD ${RANKTEST_UNITY_BUILD})

add_executable(nccl_tests four_gpus_test.cc ring_test.cc)
target_link_libraries(nccl_tests PRIVATE ranktest::emulated_cuda GTest::gtest_main)
ranktest_discover_tests(nccl_tests)

if(NOT RANKTEST_NVCC)
  return()
endif()
add_library(kernels OBJECT heat.cu scale.cu)
target_compile_options(kernels PRIVATE -g -lineinfo)  # So that reports have lines.
target_sources(nccl_tests PRIVATE heat_test.cc kernel_test.cc)
target_link_libraries(nccl_tests PRIVATE kernels)

# The same examples with NVIDIA's headers in place of ranktest's.
if(RANKTEST_TOOLKIT_HEADERS)
  add_executable(nccl_tests_toolkit four_gpus_test.cc kernel_test.cc ring_test.cc)
  target_link_libraries(nccl_tests_toolkit PRIVATE kernels ranktest::emulated_cuda GTest::gtest_main)
  use_toolkit_headers(nccl_tests_toolkit)
  ranktest_discover_tests(nccl_tests_toolkit TEST_PREFIX toolkit.)
endif()
