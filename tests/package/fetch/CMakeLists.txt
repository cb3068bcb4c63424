# A project that lets ranktest find GoogleTest and libtorch, and keeps some tests in a static library.
cmake_minimum_required(VERSION 3.25)
project(my_project CXX)
enable_testing()

include(FetchContent)
FetchContent_Declare(ranktest GIT_REPOSITORY "${RANKTEST_URL}" GIT_TAG "${RANKTEST_TAG}")
FetchContent_MakeAvailable(ranktest)

add_library(worker_tests STATIC workers_test.cc)
target_link_libraries(worker_tests PUBLIC ranktest::core)

add_executable(my_tests allreduce_test.cc)
target_link_libraries(my_tests PRIVATE ranktest::ranktest GTest::gtest_main)
ranktest_link_tests(my_tests worker_tests)
ranktest_discover_tests(my_tests)
