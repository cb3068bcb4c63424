# The project of docs/tutorial.md. Copy this folder to follow it.
cmake_minimum_required(VERSION 3.25)
project(averaging CXX)
enable_testing()

find_package(ranktest REQUIRED)
add_compile_options(-g1)  # So that reports have files and lines.

option(EMULATE_GPUS "Build for ranktest's emulated GPUs, and not for real ones" ON)
add_library(averaging averaging.cc)
if(EMULATE_GPUS)
  target_link_libraries(averaging PUBLIC ranktest::emulated_gpu)
  set(harness ranktest::emulated_gpu)
else()
  target_link_libraries(averaging PUBLIC ranktest::libtorch)
  set(harness ranktest::ranktest)
endif()

add_executable(averaging_tests averaging_test.cc)
target_link_libraries(averaging_tests PRIVATE averaging ${harness} GTest::gtest_main)
ranktest_discover_tests(averaging_tests)

add_executable(torchrun_tests torchrun_test.cc)
target_link_libraries(torchrun_tests PRIVATE averaging ${harness} GTest::gtest_main)
ranktest_distribute(torchrun_tests WORLD_SIZES 2 4)
ranktest_discover_tests(torchrun_tests)
