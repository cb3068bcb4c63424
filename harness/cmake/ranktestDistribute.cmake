# ranktest_distribute(<target> [WORLD_SIZES <size>...] [GPUS <count>])
#
# Runs the program's plain GoogleTest tests on ranks, unedited, as if each said NoGroup().
include_guard(GLOBAL)

function(ranktest_distribute target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" GPUS WORLD_SIZES)
  if(NOT TARGET ${target})
    message(FATAL_ERROR "ranktest_distribute: there is no target '${target}'.")
  endif()
  get_target_property(type ${target} TYPE)
  if(NOT type STREQUAL "EXECUTABLE")
    message(FATAL_ERROR
      "ranktest_distribute: '${target}' is a library. Name the program that links it.")
  endif()
  if(DEFINED arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR
      "ranktest_distribute: unknown arguments '${arg_UNPARSED_ARGUMENTS}'. It takes WORLD_SIZES and GPUS.")
  endif()
  string(REGEX MATCHALL "[^ ,;]+" sizes "${arg_WORLD_SIZES}")
  if(sizes STREQUAL "" AND "WORLD_SIZES" IN_LIST ARGN)
    message(FATAL_ERROR "ranktest_distribute: WORLD_SIZES needs one or more sizes.")
  endif()
  foreach(size IN LISTS sizes)
    if(NOT size MATCHES "^[1-9][0-9]*$" OR size GREATER 1024)
      message(FATAL_ERROR
        "ranktest_distribute: WORLD_SIZES takes numbers from 1 to 1024, and got '${size}'.")
    endif()
  endforeach()
  if(NOT "GPUS" IN_LIST ARGN)
    set(arg_GPUS 0)
  elseif(NOT "${arg_GPUS}" MATCHES "^[1-9][0-9]*$" OR arg_GPUS GREATER 127)
    message(FATAL_ERROR "ranktest_distribute: GPUS takes a number from 1 to 127, and got '${arg_GPUS}'.")
  endif()
  get_target_property(is_distributed ${target} RANKTEST_DISTRIBUTED)
  if(is_distributed)
    message(FATAL_ERROR "ranktest_distribute: it is called twice for '${target}'.")
  endif()
  set_property(TARGET ${target} PROPERTY RANKTEST_DISTRIBUTED TRUE)

  list(JOIN sizes ", " sizes)
  set(source "${CMAKE_CURRENT_BINARY_DIR}/${target}_ranktest_distribute.cc")
  file(CONFIGURE OUTPUT "${source}" @ONLY CONTENT [=[
#include <ranktest/detail/distribute.h>

[[maybe_unused]] static const bool ranktest_distributed =
    ranktest::detail::DistributePlainTests({@sizes@}, @arg_GPUS@);
]=])
  target_sources(${target} PRIVATE "${source}")
  # target_link_libraries() would clash with one of its two signatures.
  set_property(TARGET ${target} APPEND PROPERTY LINK_LIBRARIES ranktest::core)
endfunction()
