add_executable(workers_test workers_test.cc)
target_link_libraries(workers_test PRIVATE ranktest::core GTest::gtest_main)
ranktest_discover_tests(workers_test)

if(NOT RANKTEST_WITH_TORCH)
  return()
endif()

function(add_example name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE ranktest::ranktest GTest::gtest_main)
  target_precompile_headers(${name} REUSE_FROM ranktest_torch_header)
endfunction()

add_example(first_tests allreduce_test.cc broadcast_test.cc)
ranktest_discover_tests(first_tests)

add_example(training_tests
  training/checkpoint_test.cc
  training/ddp_test.cc
  training/hierarchical_allreduce_test.cc
  training/pipeline_test.cc
  training/tensor_parallel_test.cc)
ranktest_discover_tests(training_tests)

# These two fail on purpose, so ctest gets only the gallery's mended twins.
add_example(failing_demo failing_demo.cc)
add_example(gallery gallery/communication_bugs.cc gallery/rank_failures.cc)
ranktest_discover_tests(gallery TEST_FILTER "Mended.*")
