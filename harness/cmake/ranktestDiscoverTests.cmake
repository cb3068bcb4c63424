# ranktest_discover_tests(<target>
#                         [EXTRA_ARGS <argument>...] [TEST_PREFIX <prefix>] [TEST_FILTER <filter>]
#                         [WORKING_DIRECTORY <folder>] [PROPERTIES <name> <value>...]
#                         [XML_OUTPUT_DIR <folder>] [DISCOVERY_TIMEOUT <seconds>] [COLD])
#
# Registers every test of the binary with CTest. The binary is asked when ctest starts, so a slow or
# broken one cannot fail the build, and RANKTEST_* variables given to ctest count.
include_guard(GLOBAL)

function(ranktest_discover_tests target)
  set(single TEST_PREFIX TEST_FILTER WORKING_DIRECTORY XML_OUTPUT_DIR DISCOVERY_TIMEOUT)
  set(multiple EXTRA_ARGS PROPERTIES)
  cmake_parse_arguments(PARSE_ARGV 1 arg COLD "${single}" "${multiple}")
  if(NOT TARGET ${target})
    message(FATAL_ERROR "ranktest_discover_tests: there is no target '${target}'.")
  endif()
  if(DEFINED arg_UNPARSED_ARGUMENTS)
    string(JOIN ", " known ${single} ${multiple} COLD)
    message(FATAL_ERROR
      "ranktest_discover_tests: unknown arguments '${arg_UNPARSED_ARGUMENTS}'. It takes ${known}.")
  endif()
  if(NOT DEFINED arg_DISCOVERY_TIMEOUT)
    set(arg_DISCOVERY_TIMEOUT 120)
  endif()
  if(NOT DEFINED arg_WORKING_DIRECTORY)
    set(arg_WORKING_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
  endif()
  foreach(folder IN ITEMS WORKING_DIRECTORY XML_OUTPUT_DIR)
    if(DEFINED arg_${folder} AND NOT arg_${folder} MATCHES "^\\$<")
      cmake_path(ABSOLUTE_PATH arg_${folder} BASE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
    endif()
  endforeach()

  get_property(calls TARGET ${target} PROPERTY RANKTEST_DISCOVERIES)
  string(APPEND calls "x")
  set_property(TARGET ${target} PROPERTY RANKTEST_DISCOVERIES "${calls}")
  string(LENGTH "${calls}" call)
  set(stem "${CMAKE_CURRENT_BINARY_DIR}/${target}_ranktest_${call}")

  set(script "include([==[${CMAKE_CURRENT_FUNCTION_LIST_DIR}/ranktestAddTests.cmake]==])\n")
  set(arg_TARGET "${target}")
  set(arg_PROGRAM "$<TARGET_FILE:${target}>")
  set(arg_STEM "${stem}")
  set(arg_CMAKE "${CMAKE_COMMAND}")
  if(NOT arg_COLD)
    set(arg_CLIENT "$<TARGET_FILE:ranktest::client>")
    add_dependencies(${target} ranktest::client)
  endif()
  foreach(name IN ITEMS TARGET PROGRAM STEM CMAKE CLIENT ${single} ${multiple})
    string(APPEND script "set(_ranktest_${name} [==[${arg_${name}}]==])\n")
  endforeach()
  string(APPEND script "_ranktest_discover()\n")

  get_property(multi_config GLOBAL PROPERTY GENERATOR_IS_MULTI_CONFIG)
  if(multi_config)
    file(GENERATE OUTPUT "${stem}-$<LOWER_CASE:$<CONFIG>>.cmake" CONTENT "${script}")
    file(WRITE "${stem}.cmake"
      "if(NOT CTEST_CONFIGURATION_TYPE)\n"
      "  message(FATAL_ERROR \"This build has several configurations: choose with ctest -C.\")\n"
      "endif()\n"
      "string(TOLOWER \"\${CTEST_CONFIGURATION_TYPE}\" _ranktest_config)\n"
      "include(\"${stem}-\${_ranktest_config}.cmake\")\n")
  else()
    file(GENERATE OUTPUT "${stem}.cmake" CONTENT "${script}")
  endif()
  set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES "${stem}.cmake")
endfunction()
