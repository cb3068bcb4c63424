add_executable(workers_test workers_test.cc)
target_link_libraries(workers_test PRIVATE ranktest::core GTest::gtest_main)
ranktest_discover_tests(workers_test)

if(NOT RANKTEST_WITH_TORCH)
  return()
endif()

add_torch_program(first_tests allreduce_test.cc broadcast_test.cc)
ranktest_discover_tests(first_tests)

add_torch_program(training_tests
  training/checkpoint_test.cc
  training/ddp_test.cc
  training/elastic_test.cc
  training/hierarchical_allreduce_test.cc
  training/pipeline_test.cc
  training/tensor_parallel_test.cc)
ranktest_discover_tests(training_tests)

add_executable(debug_demo debug_demo.cc)
target_link_libraries(debug_demo PRIVATE ranktest::ranktest GTest::gtest_main)
target_compile_options(debug_demo PRIVATE -O0 -g2)
ranktest_discover_tests(debug_demo)

# These fail on purpose, so ctest gets only the gallery's mended twins.
add_torch_program(failing_demo failing_demo.cc)
add_torch_program(race_demo race_demo.cc)
add_torch_program(gallery gallery/communication_bugs.cc gallery/rank_failures.cc)
ranktest_discover_tests(gallery TEST_FILTER "Mended.*")

# The emulated GPU cannot work beside libtorch_cuda.
if(NOT RANKTEST_WITH_NCCL)
  add_torch_program(overlap_demo overlap_demo.cc)
  target_link_libraries(overlap_demo PRIVATE ranktest::emulated_gpu)
  ranktest_discover_tests(overlap_demo TEST_FILTER "*.Waits*")
endif()
