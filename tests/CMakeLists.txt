# Three levels: pure logic, the harness from outside, and tests that run on ranks themselves.
find_package(nlohmann_json REQUIRED)
include_directories("${PROJECT_SOURCE_DIR}")
add_compile_definitions("SOURCE_DIR=\"${PROJECT_SOURCE_DIR}\"")
string(REGEX MATCH "-fsanitize=" under_sanitizer "${CMAKE_CXX_FLAGS}")
string(REGEX MATCH "-fsanitize=thread" under_tsan "${CMAKE_CXX_FLAGS}")
add_compile_definitions("UNDER_SANITIZER=$<BOOL:${under_sanitizer}>" "UNDER_TSAN=$<BOOL:${under_tsan}>")

add_compile_options(${flags_of_tests})
if(under_sanitizer)
  # The tests are there to drive the harness, which has UBSan's checks and those of lifetimes on the stack.
  add_compile_options(-fno-sanitize=undefined $<$<COMPILE_LANG_AND_ID:CXX,Clang>:-Wno-unused-command-line-argument>
    "$<$<COMPILE_LANG_AND_ID:CXX,Clang>:-fno-sanitize-address-use-after-scope;-fsanitize-address-use-after-return=never>")
endif()

function(compile_as_one target)
  set_target_properties(${target} PROPERTIES
    UNITY_BUILD ${RANKTEST_UNITY_BUILD} UNITY_BUILD_BATCH_SIZE 0)
endfunction()

# For code that only runs other programs and reads their reports.
function(compile_as_driver target)
  compile_as_one(${target})
  target_compile_options(${target} PRIVATE -fno-sanitize=all)
endfunction()

# AddressSanitizer's searches for leaks and for uses after a return take longer than a small case, so
# only the `searched` tests get them.
function(discover_with_leaks target searched left_out)
  ranktest_discover_tests(${target} TEST_FILTER "${searched}-${left_out}" PROPERTIES LABELS outside)
  ranktest_discover_tests(${target} TEST_FILTER "-${searched}:${left_out}"
    PROPERTIES LABELS outside ENVIRONMENT ASAN_OPTIONS=detect_leaks=0:detect_stack_use_after_return=0)
endfunction()

# ---- Pure logic ----

add_library(program_generator STATIC tools/program_generator.cc)
target_link_libraries(program_generator PUBLIC ranktest::core)

set(logic_with_threads runner/calls/background_waits_test.cc runner/check/value_checker_test.cc
    emulator/collectives/communicator_test.cc emulator/gpu/holdback_test.cc emulator/gpu/machine_test.cc
    emulator/gpu/random_programs_test.cc
    support/os/program_test.cc support/os/socket_test.cc support/stacks/threads_test.cc)
set(logic_on_one_thread
  emulator/collectives/small_float_test.cc
  emulator/kernels/instructions_test.cc
  emulator/kernels/interpreted_rows.cc
  emulator/kernels/steps_test.cc
  runner/calls/bytes_test.cc
  runner/protocol/uplink_test.cc
  runner/check/call_checker_test.cc
  runner/check/call_order_test.cc
  runner/check/generated_programs_test.cc
  runner/check/mailboxes_test.cc
  runner/check/meetings_test.cc
  runner/cluster/members_test.cc
  runner/config/platform_test.cc
  runner/config/injected_fault_test.cc
  runner/config/schedule_test.cc
  runner/config/settings_test.cc
  runner/config/slot_identity_test.cc
  runner/config/suppressions_test.cc
  runner/config/test_options_test.cc
  support/os/machine_test.cc
  runner/protocol/codec_test.cc
  runner/report/report_test.cc
  support/stacks/frame_test.cc
  runner/supervisor/case_run_test.cc
  runner/supervisor/job_queue_test.cc
  runner/supervisor/rank_output_test.cc
  runner/supervisor/series_test.cc
  runner/supervisor/turn_giver_test.cc
  runner/verdict/verdict_test.cc)
add_executable(logic_tests ${logic_with_threads})
if(NOT under_tsan)
  target_sources(logic_tests PRIVATE ${logic_on_one_thread})
endif()
target_link_libraries(logic_tests PRIVATE program_generator Boost::headers GTest::gmock_main
                      ranktest_kernels ranktest_machine)
compile_as_one(logic_tests)
ranktest_discover_tests(logic_tests PROPERTIES LABELS logic)

# ---- On ranks ----

add_executable(rank_tests assumptions/core_test.cc runner/rank/context_test.cc runner/rank/harmless_test.cc)
target_link_libraries(rank_tests PRIVATE ranktest::core GTest::gtest_main)
compile_as_one(rank_tests)
ranktest_discover_tests(rank_tests)
if(NOT under_sanitizer)
  ranktest_discover_tests(rank_tests TEST_PREFIX spawn. EXTRA_ARGS --ranktest_launch=spawn)
endif()

# ---- From outside ----

add_library(subject_runner STATIC tools/job.cc tools/subject.cc)
target_link_libraries(subject_runner PUBLIC ranktest::core GTest::gmock Boost::headers
                      nlohmann_json::nlohmann_json)
target_compile_definitions(subject_runner PUBLIC
  "CTEST=\"${CMAKE_CTEST_COMMAND}\"" "DISCOVERY_DIR=\"${CMAKE_CURRENT_BINARY_DIR}/discovery\"")

compile_as_driver(subject_runner)

# Lets the tests of `target` find each program as a macro of its name in capitals.
function(uses_programs target)
  foreach(program IN LISTS ARGN)
    string(TOUPPER "${program}" macro)
    target_compile_definitions(${target} PRIVATE "${macro}=\"$<TARGET_FILE:${program}>\"")
    add_dependencies(${target} ${program})
  endforeach()
endfunction()

add_executable(core_subject
  subjects/ending_cases.cc subjects/surroundings_cases.cc subjects/verdict_cases.cc)
target_link_libraries(core_subject PRIVATE ranktest::core GTest::gmock GTest::gtest_main)
# This one shows that stacks are right in optimised code. InstalledPackage does so with libtorch.
target_compile_options(core_subject PRIVATE -fno-sanitize=null $<$<NOT:$<BOOL:${under_sanitizer}>>:-O1>)
ranktest_compile_by_folder(core_subject)
add_executable(own_main_subject subjects/own_main.cc)
add_library(broken_filesystem SHARED subjects/broken_filesystem.cc)
add_library(ending_library SHARED subjects/ending_library.cc)
target_link_libraries(own_main_subject PRIVATE broken_filesystem ending_library ranktest::core GTest::gmock)
add_executable(feature_subject
  subjects/cluster_cases.cc subjects/fault_cases.cc subjects/running_cases.cc
  subjects/file_cases.cc subjects/series_cases.cc)
target_link_libraries(feature_subject PRIVATE ranktest::core GTest::gtest_main)
compile_as_one(feature_subject)
add_executable(debug_subject subjects/debug_cases.cc)
target_link_libraries(debug_subject PRIVATE ranktest::core GTest::gtest_main)
target_compile_options(debug_subject PRIVATE -O0 -g2)
add_executable(plain_suite subjects/plain_suite.cc)
target_link_libraries(plain_suite GTest::gtest)
target_compile_options(plain_suite PRIVATE -O0 -g2)
ranktest_distribute(plain_suite WORLD_SIZES 2 3)
add_executable(cuda_subject libraries/cuda/host_side_test.cc libraries/cuda/kernel_test.cc libraries/cuda/manual_test.cc
               libraries/cuda/queue_test.cc libraries/cuda/runtime_test.cc libraries/nccl/nccl_test.cc libraries/nccl/protocol_test.cc
               libraries/cuda/graph_test.cc libraries/cuda/pools_test.cc subjects/cuda_cases.cc)
target_link_libraries(cuda_subject PRIVATE ranktest::emulated_cuda GTest::gmock GTest::gtest_main)
compile_as_one(cuda_subject)
add_subdirectory(libraries/cuda/device)
add_subdirectory(discovery)
add_executable(mpi_subject libraries/mpi/findings_test.cc libraries/mpi/results_test.cc)
target_link_libraries(mpi_subject PRIVATE ranktest::emulated_mpi ranktest::emulated_cuda GTest::gmock GTest::gtest_main)
compile_as_one(mpi_subject)
foreach(name IN ITEMS mpi_suite plain_mpi_suite)
  add_executable(${name} subjects/mpi_suite.cc)
  target_link_libraries(${name} PRIVATE ranktest::emulated_mpi)
endforeach()
target_compile_definitions(plain_mpi_suite PRIVATE PLAIN_TESTS)
ranktest_distribute(plain_mpi_suite WORLD_SIZES 3)
# Under a sanitizer, the emulator could be loaded only into programs that have the same.
if(NOT under_sanitizer)
  add_subdirectory(frontends/program)
endif()

add_executable(outside_tests
  outside/cluster_test.cc
  outside/ctest_test.cc
  outside/cuda_test.cc
  outside/debug_test.cc
  outside/distribute_test.cc
  outside/ending_test.cc
  outside/fault_test.cc
  outside/googletest_test.cc
  outside/mpi_test.cc
  outside/running_test.cc
  outside/series_test.cc
  outside/surroundings_test.cc
  outside/suspension_test.cc
  outside/verdict_test.cc
  outside/warm_process_test.cc)
target_link_libraries(outside_tests PRIVATE subject_runner GTest::gmock_main)
target_compile_definitions(outside_tests PRIVATE "STRIP=\"${CMAKE_STRIP}\"")
uses_programs(outside_tests core_subject own_main_subject feature_subject debug_subject
              cuda_subject mpi_subject mpi_suite plain_mpi_suite plain_suite ranktest_client)
compile_as_driver(outside_tests)
# Spawned ranks differ from forked ones in how they start and end, so a sample of the rest will do.
string(JOIN ":" left_out */spawn *.VerdictsAre* ExploredFiles.TheMended* *ACutLink* *StartsSlowly* Verdicts.PeersOf*
       Verdicts.A*NamesItsPhase* Faults.AnExpectedFailureExcuses* Series.Exploration* Cluster.*Slot*Refused
       *NeverComes* Endings.ASignalFrom*)
if(under_tsan)
  # These bring no other threads together than the rest do.
  string(JOIN ":" left_out ${left_out} Surroundings.* Distributed.* Ctest.* CaseNames.* MpiInMain.* Suspension.CtrlZReaches*
         Running.LastFailed* Endings.WhatARanksOwn* CInterface.AnExpected* CInterface.WhatIsNever*)
  ranktest_discover_tests(outside_tests TEST_FILTER "Slots.Give*/spawn" PROPERTIES LABELS outside)
  ranktest_discover_tests(outside_tests TEST_FILTER "-${left_out}" PROPERTIES LABELS outside)
elseif(under_sanitizer)
  discover_with_leaks(outside_tests "*Correct*:Slots.*:Running.RanksAreKept*:Verdicts.A*:GoogleTest.*"
                      "${left_out}:Surroundings.SixtyFour*:Surroundings.WithoutDebug*:Running.WhatKeptRanksDo*")
  ranktest_discover_tests(outside_tests TEST_FILTER "Endings.So*/spawn:Endings.Their*/spawn" PROPERTIES LABELS outside)
else()
  string(JOIN "/spawn:" left_out Running.VerdictsAre* Running.WhatKeptRanksDo* Series.A* Series.Exploration* Debugging.On*
         Debugging.A* Verdicts.PeersOf* Verdicts.ATimeoutNamesItsPhase Verdicts.RanksThatCannot* Faults.AnExpectedFailureExcuses*/spawn)
  ranktest_discover_tests(outside_tests TEST_FILTER "-${left_out}" PROPERTIES LABELS outside)
endif()

# The same cases with binutils' addr2line, where the build may have taken LLVM's.
if(NOT under_sanitizer)
  set(symbols "${PROJECT_SOURCE_DIR}/harness/support/stacks/symbols.cc")
  add_executable(binutils_subject $<TARGET_OBJECTS:core_subject> "${symbols}")
  target_compile_definitions(binutils_subject PRIVATE "RANKTEST_ADDR2LINE=\"addr2line\"")
  target_link_libraries(binutils_subject PRIVATE ranktest::core GTest::gmock GTest::gtest_main)
  uses_programs(outside_tests binutils_subject)
endif()

# Users build their tests with these tools against a ranktest that was built without.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize|--coverage")
  foreach(tool IN ITEMS "asan;-fsanitize=address,undefined" "tsan;-fsanitize=thread"
                        "coverage;--coverage")
    list(POP_FRONT tool name)
    add_executable(${name}_subject subjects/instrumented_cases.cc)
    target_compile_options(${name}_subject PRIVATE ${tool} -O0 -Wno-use-after-free)
    target_link_options(${name}_subject PRIVATE ${tool})
    target_link_libraries(${name}_subject PRIVATE ranktest::core GTest::gtest_main)
    uses_programs(outside_tests ${name}_subject)
  endforeach()
  string(REGEX REPLACE "[gc]\\+\\+([^/]*)$" "gcov\\1" gcov "${CMAKE_CXX_COMPILER}")
  target_compile_definitions(outside_tests PRIVATE "GCOV=\"${gcov}\""
    "COVERAGE_OBJECT=\"$<TARGET_OBJECTS:coverage_subject>\"")
endif()

if(NOT under_sanitizer)
  foreach(refusal IN ITEMS "COMPARES_POINTER;cannot compare this type"
                           "COMPARES_OPAQUE;cannot compare this type"
                           "PRIVATE_OPTIONS;DistOptions.*private")
    list(POP_FRONT refusal name)
    add_test(NAME DoesNotCompile.${name}
      COMMAND "${CMAKE_CXX_COMPILER}" -std=c++20 -fsyntax-only -D${name}
              "-I$<JOIN:$<TARGET_PROPERTY:rank_tests,INCLUDE_DIRECTORIES>,;-I>"
              "${CMAKE_CURRENT_SOURCE_DIR}/compile/refused.cc"
      COMMAND_EXPAND_LISTS)
    set_tests_properties(DoesNotCompile.${name} PROPERTIES PASS_REGULAR_EXPRESSION "${refusal}")
  endforeach()
endif()

# Each public header, compiled alone.
file(GLOB_RECURSE public_headers RELATIVE "${PROJECT_SOURCE_DIR}/include" "${PROJECT_SOURCE_DIR}/include/*.h")
if(RANKTEST_WITH_TORCH)
  add_library(ranktest_headers OBJECT EXCLUDE_FROM_ALL)
  target_link_libraries(ranktest_headers PRIVATE ranktest::emulated_gpu)
  foreach(header IN LISTS public_headers)
    file(CONFIGURE OUTPUT "alone/${header}.cc" CONTENT "#include <${header}>\n")
    target_sources(ranktest_headers PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/alone/${header}.cc")
  endforeach()
endif()

if(NOT under_sanitizer)
  set(scripts "${CMAKE_CURRENT_SOURCE_DIR}/scripts")
  add_test(NAME Scripts.Env COMMAND "${scripts}/env_test")
  add_test(NAME Scripts.CompareReports COMMAND python3 "${scripts}/compare_reports_test.py")
  if(CMAKE_VERSION VERSION_GREATER_EQUAL 3.28)
    add_test(NAME Scripts.Precompile COMMAND "${scripts}/precompile_test" "${CMAKE_COMMAND}")
  endif()
  add_test(NAME Scripts.PrecompileSharing COMMAND "${scripts}/precompile_sharing_test" "${CMAKE_COMMAND}")
  add_test(NAME Scripts.Functions
    COMMAND python3 "${scripts}/functions_test.py" "${CMAKE_NM}" "$<TARGET_FILE:ranktest_emulator>")
  add_test(NAME Scripts.Links COMMAND python3 "${scripts}/links_test.py")
  add_test(NAME Scripts.Layers COMMAND "${scripts}/layers_test")
endif()

if(RANKTEST_WITH_TORCH)
  add_subdirectory(libraries/torch)
endif()
