# These pass. To spare ctest loading libtorch for each of some hundred cases, outside_torch_tests
# runs them whole, under both launchers.
add_torch_program(torch_tests correct_programs_test.cc group_test.cc matchers_test.cc
                  recovery_test.cc ../../assumptions/gloo_test.cc ../../assumptions/torch_test.cc)
target_link_libraries(torch_tests PRIVATE program_generator)
ranktest_discover_tests(torch_tests TEST_FILTER "Assumption.*")
add_torch_program(nccl_table nccl_table_test.cc)

add_torch_program(torch_subject
  ../../subjects/communication_cases.cc
  ../../subjects/connection_cases.cc
  ../../subjects/giving_up_cases.cc
  ../../subjects/holding_cases.cc
  ../../subjects/stub_gpu_cases.cc
  ../../subjects/tensor_value_cases.cc
  ../../subjects/torch_cases.cc)

# The same cases on the CPU and on the emulated GPU.
add_library(either_device_cases OBJECT ../../subjects/explored_cases.cc ../../subjects/reported_cases.cc)
target_link_libraries(either_device_cases PRIVATE ranktest_c10d)
compile_as_one(either_device_cases)
reuse_torch_header(either_device_cases)
foreach(device IN ITEMS "cpu;ranktest" "emulated;emulated_gpu")
  list(POP_FRONT device name)
  add_executable(${name}_subject)
  target_link_libraries(${name}_subject PRIVATE either_device_cases ranktest::${device} GTest::gtest_main)
endforeach()

add_gpu_program(outside_ranks_subject ../../subjects/outside_ranks_cases.cc)
add_executable(plain_gpu_suite ../../subjects/plain_gpu_suite.cc)
target_link_libraries(plain_gpu_suite PRIVATE ranktest::emulated_gpu GTest::gtest_main)
ranktest_distribute(plain_gpu_suite WORLD_SIZES 1 GPUS 3)

add_executable(outside_torch_tests
  ../../outside/calls_test.cc ../../outside/communication_test.cc
  ../../outside/explore_test.cc ../../outside/outside_ranks_test.cc ../../outside/reported_test.cc)
target_link_libraries(outside_torch_tests PRIVATE subject_runner GTest::gmock_main)
uses_programs(outside_torch_tests torch_tests nccl_table torch_subject cuda_subject cpu_subject
              emulated_subject outside_ranks_subject plain_gpu_suite)
compile_as_driver(outside_torch_tests)
get_directory_property(torch_version DIRECTORY ../../../harness DEFINITION RANKTEST_TORCH_VERSION)
string(REGEX REPLACE "^([0-9]+)\\.([0-9]+).*" "\\1\\2" torch_version "${torch_version}")
target_compile_definitions(outside_torch_tests PRIVATE TORCH_VERSION=${torch_version})
find_package(GTest CONFIG REQUIRED)
target_compile_definitions(outside_torch_tests PRIVATE "OLDEST_GTEST=$<VERSION_LESS:${GTest_VERSION},1.13>")
if(under_sanitizer)
  # Ranks are many times slower here. These run all of harness/libraries/torch, and the rest of the tests
  # would add only sizes and surroundings.
  string(JOIN ":" left_out */ws3 */ws8 */spawn Spawned* */cpu Explore.TheChecks* *VerdictsAreTheSame*
         *CanWarnOrBeOff NcclTable.WhatNcclDoes* Explore.FindsEach*
         GeneratedProgramsOnRanks.* Checks.ExactlyTheLayouts* Growth.ALargeTensor*
         ReportedOnTheStore.* UnprovenCycle.* Checks.CanBe* OutsideRanks.ASkip* GivingUp.NoTimeout*)
  discover_with_leaks(outside_torch_tests "*NoCorrectProgram*:*MendedTwin*:Growth.*" "${left_out}")
  return()
endif()

add_gpu_program(gpu_subject device/aten_sweep_test.cc device/groups_test.cc device/kernels_test.cc
                device/libtorch_rules_test.cc device/queues_test.cc device/streams_test.cc)
# The old names of collectives work in every libtorch, and GCC is wrong about its Future.
target_compile_options(gpu_subject PRIVATE
  -Wno-deprecated-declarations $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
add_test(NAME Scripts.ToolkitHeaders
         COMMAND "${PROJECT_SOURCE_DIR}/tests/scripts/toolkit_headers_test" "${CMAKE_CXX_COMPILER}")
set_tests_properties(Scripts.ToolkitHeaders PROPERTIES SKIP_RETURN_CODE 77)

add_executable(silent_dns ../../subjects/silent_dns.cc)
target_sources(outside_torch_tests PRIVATE ../../outside/manual_test.cc ../../outside/real_gpus_test.cc
               ../../outside/torch_test.cc)
string(REGEX MATCH "llvm-addr2line" llvm_addr2line "${RANKTEST_ADDR2LINE}")
target_compile_definitions(outside_torch_tests PRIVATE "WITH_NCCL=$<BOOL:${RANKTEST_WITH_NCCL}>"
  "WITH_NVCC=$<BOOL:${RANKTEST_NVCC}>" "WITH_LLVM_ADDR2LINE=$<BOOL:${llvm_addr2line}>")
uses_programs(outside_torch_tests silent_dns)
if(RANKTEST_BUILD_EXAMPLES)
  target_sources(outside_torch_tests PRIVATE ../../outside/gpu_test.cc ../../outside/launchers_test.cc)
  uses_programs(outside_torch_tests gallery failing_demo training_tests race_demo debug_demo
                gpu_debug_demo gpu_gallery gpu_subject nccl_tests overlap_demo averaging_tests
                torchrun_tests)
  if(RANKTEST_WITH_NCCL AND RANKTEST_TOOLKIT_HEADERS)
    add_subdirectory(compared)
  endif()
endif()
# Each spawned rank loads libtorch, so a sample will do. So it will of the larger sizes.
string(JOIN ":" left_out WithGroup.A*/spawn OutsideRanks.What*/spawn OutsideRanks.ASkip*/spawn
       Communication.Each*/ws8 Communication.NoCorrect*/ws3)
# A first run would start this one last, and end on one core.
set(longest "EmulatedGpu.CorrectProgramsPass/fork")
ranktest_discover_tests(outside_torch_tests TEST_FILTER "${longest}" PROPERTIES LABELS outside COST 100)
ranktest_discover_tests(outside_torch_tests TEST_FILTER "-${longest}:${left_out}" PROPERTIES LABELS outside)

set(installs OFF)
if(RANKTEST_INSTALL AND NOT CMAKE_CXX_FLAGS MATCHES "--coverage")
  set(installs ON)
endif()

if(TARGET ranktest_shell)
  add_library(shell_library SHARED ../../subjects/shell_library.cc)
  target_link_libraries(shell_library PRIVATE ranktest::libtorch_cpu)
  target_compile_features(shell_library PRIVATE cxx_std_20)
  add_executable(shell_tests ../../outside/shell_test.cc)
  target_link_libraries(shell_tests PRIVATE subject_runner GTest::gmock_main)
  target_compile_definitions(shell_tests PRIVATE "SHELL_CACHE=\"${CMAKE_CURRENT_BINARY_DIR}/cache\"")
  compile_as_driver(shell_tests)
  uses_programs(shell_tests ranktest_shell shell_library)
  if(TARGET ranktest_kernel)
    uses_programs(shell_tests ranktest_kernel)
  endif()
  # They run one at a time, so they start early, while others can fill the rest of the cores.
  set(filter "*")
  if(installs)
    set(filter "-ShellOnGpus.*")
    set(tests_of_shell $<TARGET_FILE:shell_tests>)
  endif()
  ranktest_discover_tests(shell_tests TEST_FILTER "${filter}" PROPERTIES LABELS outside RESOURCE_LOCK shell_cache COST 100)
endif()

add_torch_program(soak_subject ../../subjects/soak_cases.cc)
# The other tests are its load.
add_test(NAME Soak COMMAND "${PROJECT_SOURCE_DIR}/ci/soak" $<TARGET_FILE:soak_subject> 100 0)

# Many TCPStore cases at once must not clash over ports.
add_subdirectory(parallel)
target_compile_definitions(outside_torch_tests PRIVATE
  "PARALLEL_DIR=\"${CMAKE_CURRENT_BINARY_DIR}/parallel\"")
add_dependencies(outside_torch_tests soak_subject)

# InstalledPackage builds these. This tells clang-tidy how.
add_library(package_sources OBJECT EXCLUDE_FROM_ALL ../../package/gpu_library.cc ../../package/gpu_library_test.cc)
target_link_libraries(package_sources PRIVATE ranktest::emulated_gpu)

if(installs)
  add_test(NAME InstalledPackage
    COMMAND "${PROJECT_SOURCE_DIR}/tests/package/use_installed" "${PROJECT_BINARY_DIR}" ${tests_of_shell})
  # The longest test. A first run would start it last, and end on one core.
  set_tests_properties(InstalledPackage PROPERTIES COST 100)
endif()
