add_compile_options(${flags_of_tests})

add_executable(workers_test workers_test.cc)
target_link_libraries(workers_test PRIVATE ranktest::core GTest::gtest_main)
ranktest_discover_tests(workers_test)

if(RANKTEST_NVCC AND RANKTEST_OPEN_MPI AND NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  add_subdirectory(program)
endif()

if(NOT RANKTEST_WITH_TORCH)
  return()
endif()

add_library(own_group own_group.cc)
target_link_libraries(own_group PUBLIC ranktest::libtorch)

add_executable(first_tests allreduce_test.cc broadcast_test.cc own_group_test.cc)
ranktest_discover_tests(first_tests)

add_library(trainer training/overlapped_ddp.cc)
target_link_libraries(trainer PUBLIC ranktest::emulated_gpu)  # In place of torch.

set(training_sources
  training/checkpoint_test.cc
  training/ddp_test.cc
  training/elastic_test.cc
  training/experts_test.cc
  training/hierarchical_allreduce_test.cc
  training/pipeline_test.cc
  training/sharded_optimizer_test.cc
  training/tensor_parallel_test.cc)
reuse_torch_header(trainer)
add_gpu_program(training_tests ${training_sources})
target_link_libraries(training_tests PRIVATE trainer ranktest::emulated_gpu GTest::gtest_main)
ranktest_discover_tests(training_tests)
if(RANKTEST_WITH_NCCL)
  # The same code, for real GPUs.
  add_torch_program(training_tests_nccl ${training_sources} training/overlapped_ddp.cc)
endif()

add_library(debug_demo_code OBJECT debug_demo.cc)
target_link_libraries(debug_demo_code PRIVATE ranktest_c10d)
target_compile_options(debug_demo_code PRIVATE -O0 -g2)
add_executable(debug_demo)
target_link_libraries(debug_demo PRIVATE debug_demo_code ranktest::ranktest GTest::gtest_main)
ranktest_discover_tests(debug_demo)
add_executable(gpu_debug_demo)
target_link_libraries(gpu_debug_demo PRIVATE debug_demo_code ranktest::emulated_gpu GTest::gtest_main)

# These fail on purpose, so ctest gets only the gallery's mended twins.
add_executable(failing_demo failing_demo.cc)
add_executable(race_demo race_demo.cc)
add_executable(gallery gallery/communication_bugs.cc gallery/rank_failures.cc)
ranktest_discover_tests(gallery TEST_FILTER "Mended.*")

set(on_the_cpu first_tests failing_demo race_demo gallery)
foreach(program IN LISTS on_the_cpu)
  target_link_libraries(${program} PRIVATE own_group ranktest::ranktest GTest::gtest_main)
  ranktest_compile_by_folder(${program})
endforeach()
ranktest_precompile(${on_the_cpu})

add_gpu_program(overlap_demo overlap_demo.cc)
ranktest_discover_tests(overlap_demo TEST_FILTER "*.Waits*")
add_gpu_program(gpu_gallery gallery/gpu_bugs.cc)
ranktest_discover_tests(gpu_gallery TEST_FILTER "Mended.*")

add_subdirectory(nccl)
if(RANKTEST_TOOLKIT_HEADERS)
  add_subdirectory(trainer)
endif()
if(RANKTEST_NVCC)
  target_sources(overlap_demo PRIVATE kernel_demo.cc)
  target_link_libraries(overlap_demo PRIVATE kernels)
endif()

# A project of its own, which finds this build as if it were installed. One of its tests fails on
# purpose, so ctest gets none of them.
file(TOUCH "${CMAKE_FIND_PACKAGE_REDIRECTS_DIR}/ranktest-config.cmake")
add_subdirectory(tutorial)
set_property(DIRECTORY tutorial PROPERTY TEST_INCLUDE_FILES "")
