# For the presets of the sanitizers and the demo, which name it as CMAKE_PROJECT_ranktest_INCLUDE. The
# default preset compiles the harness as users do, and so still finds a missing include.

# These builds are never installed, so their libraries need no copies of their objects.
set(CMAKE_CXX_ARCHIVE_CREATE "<CMAKE_AR> qcT <TARGET> <LINK_FLAGS> <OBJECTS>")

if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  # g++'s precompiled header does not pay for one example.
  if(NOT RANKTEST_BUILD_TESTS AND DEFINED RANKTEST_BUILD_TESTS)
    set(CMAKE_DISABLE_PRECOMPILE_HEADERS ON)
  endif()
  return()
endif()

if(CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  # As with g++, the sanitizers' runtimes are shared libraries.
  execute_process(COMMAND "${CMAKE_CXX_COMPILER}" -print-runtime-dir OUTPUT_VARIABLE runtimes
                  OUTPUT_STRIP_TRAILING_WHITESPACE)
  add_link_options($<$<LINK_LANGUAGE:CXX>:-shared-libsan> "LINKER:-rpath,${runtimes}" -fuse-ld=lld)
endif()

# clang keeps instantiated templates in a precompiled header, so every target gets one of two. A
# header fits only code that is compiled as it was.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_COMPILE_OPTIONS_PIE -fPIC)
set(CMAKE_CXX_STANDARD 20)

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
  add_library(${name} OBJECT EXCLUDE_FROM_ALL "${CMAKE_BINARY_DIR}/ci_header.cc")
  target_link_libraries(${name} PRIVATE GTest::gmock ${libraries})
  target_precompile_headers(${name} PRIVATE <bits/stdc++.h> <gmock/gmock.h> ${ARGN})
endfunction()

function(_ci_precompile_all)
  set(targets "")
  _ci_list_targets("${CMAKE_SOURCE_DIR}")
  file(CONFIGURE OUTPUT ci_header.cc CONTENT "")
  _ci_add_header(ci_core_header "")
  if(RANKTEST_WITH_TORCH)
    _ci_add_header(ci_torch_header ranktest::libtorch_cpu
                   <ATen/ATen.h> <torch/csrc/distributed/c10d/ProcessGroup.hpp>)
    target_compile_definitions(ci_torch_header PRIVATE NDEBUG)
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
cmake_language(DEFER CALL _ci_precompile_all)
