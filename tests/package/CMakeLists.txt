cmake_minimum_required(VERSION 3.25)
project(my_project CXX)
enable_testing()

find_package(ranktest REQUIRED)

add_executable(my_tests allreduce_test.cc)
target_link_libraries(my_tests PRIVATE ranktest::ranktest GTest::gtest_main)
target_compile_options(my_tests PRIVATE -g1)  # So that reports have files and lines.
ranktest_precompile(my_tests)
ranktest_discover_tests(my_tests)

add_executable(my_workers workers_test.cc)
target_link_libraries(my_workers PRIVATE ranktest::core GTest::gtest_main)
ranktest_discover_tests(my_workers)

ranktest_add_test(NAME my_script WORLD_SIZES 3 COMMAND sh -c "test $WORLD_SIZE = 3")

add_library(my_gpu_code SHARED gpu_library.cc)
target_link_libraries(my_gpu_code PUBLIC ranktest::emulated_gpu)
target_compile_options(my_gpu_code PUBLIC -g1 -O2)
add_executable(my_gpu_tests gpu_library_test.cc)
target_link_libraries(my_gpu_tests PRIVATE GTest::gtest_main my_gpu_code ranktest::emulated_gpu)
ranktest_discover_tests(my_gpu_tests TEST_FILTER -*DISABLED*)
