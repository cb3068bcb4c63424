# A project that has its own GoogleTest and libtorch, and keeps some tests in a library.
cmake_minimum_required(VERSION 3.25)
project(my_project CXX)
enable_testing()

find_package(GTest REQUIRED)
find_package(Torch REQUIRED)
# As a CUDA libtorch has it, also where NCCL's header is missing or ranktest is to do without.
target_compile_definitions(torch INTERFACE USE_C10D_NCCL)
set(flags_before "${CMAKE_CXX_FLAGS}")
add_subdirectory(ranktest)
get_directory_property(options COMPILE_OPTIONS)
if(NOT CMAKE_CXX_FLAGS STREQUAL flags_before OR options OR DEFINED CMAKE_CXX_STANDARD)
  message(FATAL_ERROR "ranktest has changed the project's flags.")
endif()

add_library(worker_tests workers_test.cc)
target_link_libraries(worker_tests PUBLIC ranktest::core)

add_executable(my_tests allreduce_test.cc)
target_link_libraries(my_tests PRIVATE ranktest::ranktest GTest::gtest_main)
ranktest_link_tests(my_tests worker_tests)
ranktest_discover_tests(my_tests)
