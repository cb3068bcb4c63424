# `cmake --build <folder> --target benchmarks` builds them. docs/performance.md has the method.
unset(flags_of_tests)
include_directories("${PROJECT_SOURCE_DIR}")
add_executable(plain_loop plain_loop.cc)
target_link_libraries(plain_loop PRIVATE ranktest::libtorch)
target_compile_features(plain_loop PRIVATE cxx_std_20)

add_torch_program(small_cases small_cases.cc)
ranktest_discover_tests(small_cases TEST_FILTER "Hundred/*")
ranktest_discover_tests(small_cases TEST_FILTER "Hundred/*" COLD)
set_property(DIRECTORY PROPERTY TEST_INCLUDE_FILES "")

file(GENERATE OUTPUT compile_flags.txt CONTENT "-std=c++20
\"-D$<JOIN:$<TARGET_PROPERTY:small_cases,COMPILE_DEFINITIONS>,\" \"-D>\"
\"-I$<JOIN:$<TARGET_PROPERTY:small_cases,INCLUDE_DIRECTORIES>,\" \"-I>\"
")

foreach(name IN ITEMS diagnosis_time speed)
  add_executable(${name} ${name}.cc)
  target_link_libraries(${name} PRIVATE subject_runner)
endforeach()
uses_programs(diagnosis_time torch_subject)
add_gpu_program(gpu_work growth.cc mlp_steps.cc raw_allreduces.cc)
add_executable(small_cuda_cases small_cuda_cases.cc)
target_link_libraries(small_cuda_cases PRIVATE ranktest::emulated_cuda GTest::gmock GTest::gtest_main)
add_gpu_program(small_gpu_cases small_cases.cc)
uses_programs(speed plain_loop small_cases small_cuda_cases small_gpu_cases gpu_work)
if(TARGET ranktest_shell)
  uses_programs(speed ranktest_shell)
endif()
target_compile_definitions(speed PRIVATE
  "BENCHMARK_DIR=\"${CMAKE_CURRENT_BINARY_DIR}\"" "CMAKE=\"${CMAKE_COMMAND}\""
  "SOURCE_DIR=\"${PROJECT_SOURCE_DIR}\"" "COMPILER=\"${CMAKE_CXX_COMPILER}\"")

if(RANKTEST_OPEN_MPI)
  add_executable(mpi_allreduce EXCLUDE_FROM_ALL mpi_allreduce.cc)
  target_include_directories(mpi_allreduce PRIVATE ../include ../include/ranktest/emulated ../include/ranktest/emulated_mpi)
  target_link_libraries(mpi_allreduce PRIVATE ranktest_program ranktest_libmpi_so_12)
  target_link_options(mpi_allreduce PRIVATE LINKER:--no-as-needed)
  uses_programs(speed ranktest_run mpi_allreduce)
endif()

set_target_properties(plain_loop small_cases small_cuda_cases small_gpu_cases gpu_work diagnosis_time speed
                      PROPERTIES EXCLUDE_FROM_ALL ON)
add_custom_target(benchmarks)
add_dependencies(benchmarks diagnosis_time speed)

if(RANKTEST_NVCC)
  add_executable(kernel_speed EXCLUDE_FROM_ALL kernel_speed.cu)
  target_compile_options(kernel_speed PRIVATE -O2 -lineinfo)
  target_link_libraries(kernel_speed PRIVATE ranktest::emulated_cuda GTest::gtest_main)
  add_dependencies(benchmarks kernel_speed)
endif()

if(RANKTEST_TOOLKIT_HEADERS)
  add_executable(gemm_speed EXCLUDE_FROM_ALL gemm_speed.cc)
  use_toolkit_headers(gemm_speed)
  target_link_libraries(gemm_speed PRIVATE ranktest::emulated_cuda GTest::gtest_main)
  add_dependencies(benchmarks gemm_speed)
endif()
