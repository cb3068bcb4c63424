# Precompiled headers for the presets, which name this file as CMAKE_PROJECT_ranktest_INCLUDE.
#
# clang keeps instantiated templates in such a header, so there every target gets one. With g++ only
# the tests and examples do. The harness is compiled as users do it, and so shows a missing include.

if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # Below a gigabyte it then collects no garbage, which was a tenth of its time.
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:--param=ggc-min-heapsize=1048576>)
  # Where the toolchain has it. InstalledPackage and ci/versions link with binutils.
  cmake_path(GET CMAKE_CXX_COMPILER PARENT_PATH toolchain)
  if(NOT toolchain STREQUAL "/usr/bin" AND EXISTS "${toolchain}/ld.lld")
    add_link_options($<$<LINK_LANGUAGE:CXX>:-fuse-ld=lld>)
  endif()
elseif(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  # A header fits only code that is compiled as it was.
  set(CMAKE_POSITION_INDEPENDENT_CODE ON)
  set(CMAKE_CXX_COMPILE_OPTIONS_PIE -fPIC)
  set(CMAKE_CXX_STANDARD 20)
  if(CMAKE_CXX_FLAGS MATCHES "-fsanitize")
    # As with g++, the sanitizers' runtimes are shared libraries.
    execute_process(COMMAND "${CMAKE_CXX_COMPILER}" -print-runtime-dir OUTPUT_VARIABLE runtimes
                    OUTPUT_STRIP_TRAILING_WHITESPACE)
    add_link_options($<$<LINK_LANGUAGE:CXX>:-shared-libsan> "LINKER:-rpath,${runtimes}" -fuse-ld=lld)
    add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-fsanitize-ignorelist=${CMAKE_CURRENT_LIST_DIR}/ubsan-ignorelist.txt>)
  endif()
endif()

# Appends the targets of `folder` and of those within it.
function(_ci_list_targets folder)
  get_directory_property(own DIRECTORY "${folder}" BUILDSYSTEM_TARGETS)
  list(APPEND targets ${own})
  get_directory_property(inner DIRECTORY "${folder}" SUBDIRECTORIES)
  foreach(folder IN LISTS inner)
    _ci_list_targets("${folder}")
  endforeach()
  return(PROPAGATE targets)
endfunction()

function(_ci_add_header name libraries)
  file(CONFIGURE OUTPUT ci_header.cc CONTENT "")
  add_library(${name} OBJECT EXCLUDE_FROM_ALL "${CMAKE_BINARY_DIR}/ci_header.cc")
  target_link_libraries(${name} PRIVATE GTest::gmock ${libraries})
  target_compile_features(${name} PRIVATE cxx_std_20)
  target_precompile_headers(${name} PRIVATE <bits/stdc++.h> <gmock/gmock.h> ${ARGN})
endfunction()

function(_ci_precompile_for_Clang)
  _ci_list_targets("${CMAKE_SOURCE_DIR}")
  _ci_add_header(ci_core_header "")
  if(RANKTEST_WITH_TORCH)
    _ci_add_header(ci_torch_header ranktest::libtorch_cpu
                   <ATen/ATen.h> <torch/csrc/distributed/c10d/ProcessGroup.hpp>)
    target_compile_definitions(ci_torch_header PRIVATE NDEBUG)
  endif()
  if(CMAKE_CXX_FLAGS MATCHES "-fsanitize=thread")
    # No test runs a kernel there.
    target_compile_options(ranktest_kernels PRIVATE -fno-sanitize=all -g0)
  endif()
  set(with_torch "^ranktest_(c10d|torch|emulated_gpu)$")
  foreach(target IN LISTS targets)
    get_target_property(type ${target} TYPE)
    get_target_property(reused ${target} PRECOMPILE_HEADERS_REUSE_FROM)
    get_target_property(options ${target} COMPILE_OPTIONS)
    if("-fno-sanitize=all" IN_LIST options OR "-fwrapv" IN_LIST options)
      continue()
    elseif(target STREQUAL "ranktest_torch_header")
      set_target_properties(${target} PROPERTIES EXCLUDE_FROM_ALL ON)
    elseif(reused OR target MATCHES "${with_torch}")
      set_target_properties(${target} PROPERTIES PRECOMPILE_HEADERS_REUSE_FROM ci_torch_header)
      target_compile_definitions(${target} PRIVATE NDEBUG)
    elseif(type MATCHES "EXECUTABLE|STATIC|OBJECT")
      target_precompile_headers(${target} REUSE_FROM ci_core_header)
    endif()
  endforeach()
endfunction()

function(_ci_precompile_for_GNU)
  if(NOT RANKTEST_BUILD_TESTS)
    # One example does not pay for g++'s header.
    _ci_list_targets("${CMAKE_SOURCE_DIR}")
    set_target_properties(${targets} PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)
    return()
  endif()
  _ci_list_targets("${CMAKE_SOURCE_DIR}/tests")
  if(RANKTEST_BUILD_EXAMPLES)
    _ci_list_targets("${CMAKE_SOURCE_DIR}/examples")
  endif()
  _ci_add_header(ci_core_header "")
  target_compile_options(ci_core_header PRIVATE ${flags_of_tests})
  foreach(target IN LISTS targets)
    foreach(property IN ITEMS LINK_LIBRARIES COMPILE_OPTIONS PRECOMPILE_HEADERS PRECOMPILE_HEADERS_REUSE_FROM)
      get_target_property(${property} ${target} ${property})
    endforeach()
    if(LINK_LIBRARIES MATCHES "GTest::" AND NOT PRECOMPILE_HEADERS AND NOT PRECOMPILE_HEADERS_REUSE_FROM AND
       NOT COMPILE_OPTIONS MATCHES "-O1|-g2|-fsanitize|--coverage")
      target_precompile_headers(${target} REUSE_FROM ci_core_header)
    endif()
  endforeach()
endfunction()

cmake_language(EVAL CODE "cmake_language(DEFER CALL _ci_precompile_for_${CMAKE_CXX_COMPILER_ID})")
