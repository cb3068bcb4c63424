cmake_minimum_required(VERSION 3.25)

set(enclosing_version "${CMAKE_PROJECT_VERSION}")
project(ranktest VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "GoogleTest for code that runs on several ranks")
if(NOT PROJECT_IS_TOP_LEVEL AND enclosing_version STREQUAL "")
  # project() gives its version to an enclosing project that has none.
  foreach(part IN ITEMS "" _MAJOR _MINOR _PATCH _TWEAK)
    unset(CMAKE_PROJECT_VERSION${part} CACHE)
  endforeach()
endif()

option(RANKTEST_BUILD_TESTS "Build ranktest's own tests" ${PROJECT_IS_TOP_LEVEL})
option(RANKTEST_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(RANKTEST_WITH_TORCH "Build ranktest::ranktest, which needs libtorch" ON)
option(RANKTEST_INSTALL "Add ranktest's install rules" ${PROJECT_IS_TOP_LEVEL})
option(RANKTEST_UNITY_BUILD "Compile the files of each folder as one" ON)

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  message(FATAL_ERROR "ranktest runs on Linux only (WSL2 included).")
endif()

# The project uses no modules, and scanning for them would preprocess every file twice.
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

if(RANKTEST_INSTALL)
  # Not otherwise: its cache entries would move an enclosing project's own installation.
  include(GNUInstallDirs)
endif()
include(harness/cmake/ranktestDependencies.cmake)
include(harness/cmake/ranktestDiscoverTests.cmake)
include(harness/cmake/ranktestDistribute.cmake)
include(harness/cmake/ranktestLinkTests.cmake)
include(harness/cmake/ranktestPrecompile.cmake)

# Most of a file's time goes to its headers, so a folder at once is several times as quick.
function(ranktest_compile_by_folder target)
  set_target_properties(${target} PROPERTIES
    UNITY_BUILD ${RANKTEST_UNITY_BUILD} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source NORMALIZE)
    cmake_path(GET source PARENT_PATH folder)
    string(REGEX REPLACE "/torch/(c10d|nccl)$" "/torch" folder "${folder}")
    cmake_path(GET folder FILENAME folder)
    set_source_files_properties("${source}" PROPERTIES UNITY_GROUP "${folder}")
  endforeach()
endfunction()

add_subdirectory(harness)

if(RANKTEST_INSTALL AND PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME "ranktest-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR}")
  include(CPack)
endif()

if(RANKTEST_BUILD_TESTS OR RANKTEST_BUILD_EXAMPLES)
  enable_testing()
  # For the tests and examples: optimising them takes longer than they run.
  set(unoptimised $<$<COMPILE_LANGUAGE:CXX>:-O0>)
  if(RANKTEST_WITH_TORCH)
    # c10d's headers take most of the time of any file that includes them.
    if(RANKTEST_BUILD_EXAMPLES)
      set(owner_of_header first_tests)
    else()
      set(owner_of_header ranktest_torch_header)
      file(CONFIGURE OUTPUT torch_header.cc CONTENT "")
      add_library(ranktest_torch_header OBJECT "${CMAKE_CURRENT_BINARY_DIR}/torch_header.cc")
      target_link_libraries(ranktest_torch_header PRIVATE ranktest::ranktest)
      target_compile_options(ranktest_torch_header PRIVATE ${unoptimised})
      target_precompile_headers(ranktest_torch_header PRIVATE <ranktest/torch.h>)
    endif()

    function(reuse_torch_header name)
      # That header was compiled for libtorch_cuda, if there is one.
      get_target_property(libraries ${name} LINK_LIBRARIES)
      if(unoptimised AND NOT CMAKE_DISABLE_PRECOMPILE_HEADERS AND
         (NOT RANKTEST_WITH_NCCL OR "ranktest::ranktest" IN_LIST libraries))
        target_precompile_headers(${name} REUSE_FROM ${owner_of_header})
      endif()
    endfunction()

    function(add_torch_program name)
      add_executable(${name} ${ARGN})
      target_link_libraries(${name} PRIVATE ranktest::ranktest GTest::gtest_main)
      reuse_torch_header(${name})
      ranktest_compile_by_folder(${name})
    endfunction()

    function(add_gpu_program name)
      add_executable(${name} ${ARGN})
      target_link_libraries(${name} PRIVATE ranktest::emulated_gpu GTest::gtest_main)
      reuse_torch_header(${name})
      ranktest_compile_by_folder(${name})
    endfunction()
  endif()
endif()
if(RANKTEST_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(RANKTEST_BUILD_TESTS)
  add_subdirectory(tests)
  if(RANKTEST_WITH_TORCH)
    add_subdirectory(benchmarks)
  endif()
endif()
