# Runs inside ctest: asks a binary for its manifest, and adds a test for each line of it. The
# arguments of ranktest_discover_tests are in the variables _ranktest_<NAME>.
cmake_policy(PUSH)
cmake_policy(VERSION 3.25)

# Takes the user's PROPERTIES apart. A list such as LABELS "a;b" has lost its bounds on the way
# here, so a value runs until the next word that is the name of a property.
macro(_ranktest_split_properties)
  set(list_properties ATTACHED_FILES ATTACHED_FILES_ON_FAIL DEPENDS ENVIRONMENT
      ENVIRONMENT_MODIFICATION FAIL_REGULAR_EXPRESSION FIXTURES_CLEANUP FIXTURES_REQUIRED
      FIXTURES_SETUP LABELS PASS_REGULAR_EXPRESSION REQUIRED_FILES RESOURCE_GROUPS RESOURCE_LOCK
      SKIP_REGULAR_EXPRESSION TIMEOUT_AFTER_MATCH)
  set(all_properties ${list_properties} COST DISABLED MEASUREMENT PROCESSOR_AFFINITY PROCESSORS
      RUN_SERIAL SKIP_RETURN_CODE TIMEOUT TIMEOUT_SIGNAL_GRACE_PERIOD TIMEOUT_SIGNAL_NAME WILL_FAIL
      WORKING_DIRECTORY)
  set(user_properties "")
  set(property "")
  foreach(word IN LISTS _ranktest_PROPERTIES)
    if(property STREQUAL "" OR (has_value AND word IN_LIST all_properties))
      set(property "${word}")
      set(has_value FALSE)
      list(APPEND user_properties "${property}")
    else()
      list(APPEND user_${property} "${word}")
      set(has_value TRUE)
      if(NOT property IN_LIST list_properties)
        set(property "")
      endif()
    endif()
  endforeach()
endmacro()

# Sets gpu_slots and gpu_count from CTest's resource specification, if there is one. A case asks for
# all the slots of a GPU, so that it has the GPU to itself.
macro(_ranktest_read_resource_spec)
  set(spec "${CTEST_RESOURCE_SPEC_FILE}")
  # ctest does not tell its scripts of the option.
  file(STRINGS /proc/self/cmdline words ENCODING UTF-8)
  if(words MATCHES ";--resource-spec-file[;=]([^;]+)")
    cmake_path(ABSOLUTE_PATH CMAKE_MATCH_1 BASE_DIRECTORY "$ENV{PWD}" OUTPUT_VARIABLE spec)
  endif()
  if(EXISTS "${spec}")
    file(READ "${spec}" json)
    string(JSON listed ERROR_VARIABLE error LENGTH "${json}" local 0 gpus)
    set(gpu_slots 1)
    set(gpu_count 0)
    set(index 0)
    while(NOT error AND index LESS listed)
      string(JSON slots ERROR_VARIABLE has_no_slots GET "${json}" local 0 gpus ${index} slots)
      if(has_no_slots)
        set(slots 1)
      endif()
      if(slots GREATER gpu_slots)
        set(gpu_slots ${slots})
        set(gpu_count 0)
      endif()
      if(slots EQUAL gpu_slots)
        math(EXPR gpu_count "${gpu_count} + 1")
      endif()
      math(EXPR index "${index} + 1")
    endwhile()
  endif()
endmacro()

# Stands for all tests of a binary that cannot name them. Stopping here would keep ctest from running
# those of other binaries. It has their labels, so that `ctest -L distributed` cannot pass without.
function(_ranktest_add_failing_test suffix reason)
  set(name "${_ranktest_TEST_PREFIX}${_ranktest_TARGET}_${suffix}")
  add_test("${name}" /bin/sh -c [[printf '%s\n' "$0"; exit 1]] "${reason}")
  set(labels distributed ${user_LABELS})
  set_tests_properties("${name}" PROPERTIES LABELS "${labels}")
  # ctest shows no output unless it is asked, and -R may leave the test out.
  if(suffix STREQUAL "NOT_LISTED")
    message("ranktest: ${reason}")
  endif()
endfunction()

macro(_ranktest_manifest version status)
  if(NOT ${version} EQUAL 4)
    _ranktest_add_failing_test(NOT_LISTED
      "${_ranktest_PROGRAM} was built with another ranktest. Build it again.")
    return()
  endif()
  set(skip_status ${status})
endmacro()

# `world_size` is 0 for a plain test, and `fewest_gpus` for any that uses none.
function(_ranktest_add_test case filter parameter disabled world_size timeout labels fewest_gpus
         most_gpus exclusive)
  set(name "${_ranktest_TEST_PREFIX}${case}")
  set(xml "")
  if(NOT _ranktest_XML_OUTPUT_DIR STREQUAL "")
    string(REPLACE "/" "-" file_name "${name}")
    set(xml "--gtest_output=xml:${_ranktest_XML_OUTPUT_DIR}/${file_name}.xml")
  endif()
  set(gpu_limit "")
  if(fewest_gpus AND NOT DEFINED gpu_count)
    list(APPEND user_properties RESOURCE_LOCK)
    list(APPEND user_RESOURCE_LOCK ranktest_gpus)
  elseif(fewest_gpus AND fewest_gpus LESS_EQUAL gpu_count)
    if(most_gpus GREATER gpu_count)
      set(most_gpus ${gpu_count})
    endif()
    list(APPEND user_properties RESOURCE_GROUPS)
    list(PREPEND user_RESOURCE_GROUPS "${most_gpus},gpus:${gpu_slots}")
  elseif(fewest_gpus)
    # CTest would call it "Not Run". The binary skips it with the reason, or runs it on Gloo.
    set(gpu_limit "--ranktest_ctest_gpus=${gpu_count}")
  endif()
  list(REMOVE_DUPLICATES user_properties)
  set(command "${_ranktest_PROGRAM}")
  if(world_size GREATER 0 AND warm)
    list(PREPEND command "${_ranktest_CLIENT}" "${_ranktest_STEM}")
  endif()
  add_test("${name}" ${command} ${_ranktest_EXTRA_ARGS} "--gtest_filter=${filter}"
           --ranktest_ctest_case "--ranktest_ctest_parameter=${parameter}" ${xml} ${gpu_limit})
  set_tests_properties("${name}" PROPERTIES WORKING_DIRECTORY "${_ranktest_WORKING_DIRECTORY}"
                       SKIP_RETURN_CODE ${skip_status} DISABLED ${disabled})
  if(world_size GREATER 0)
    set_tests_properties("${name}" PROPERTIES PROCESSORS ${world_size} TIMEOUT ${timeout})
  endif()
  if(exclusive)
    set_tests_properties("${name}" PROPERTIES RUN_SERIAL ON)
  endif()
  list(APPEND labels ${user_LABELS})
  if(NOT labels STREQUAL "")
    set_tests_properties("${name}" PROPERTIES LABELS "${labels}")
  endif()
  foreach(property IN LISTS user_properties)
    if(NOT property STREQUAL "LABELS")
      set_tests_properties("${name}" PROPERTIES ${property} "${user_${property}}")
    endif()
  endforeach()
endfunction()

function(_ranktest_discover)
  _ranktest_split_properties()
  if(NOT EXISTS "${_ranktest_PROGRAM}")
    _ranktest_add_failing_test(NOT_BUILT "${_ranktest_PROGRAM} has not been built.")
    return()
  endif()

  _ranktest_read_resource_spec()
  # A memory checker would check the client, and not the program.
  file(STRINGS /proc/self/cmdline words ENCODING UTF-8)
  string(TOLOWER "${words}" words)
  set(warm FALSE)
  if(EXISTS "${_ranktest_CLIENT}" AND NOT words MATCHES "memcheck|memorycheck|;-s;")
    set(warm TRUE)
  endif()
  # The tests' own variables can change which cases there are.
  set(launcher "")
  if(DEFINED user_ENVIRONMENT OR DEFINED user_ENVIRONMENT_MODIFICATION)
    set(changes ${user_ENVIRONMENT_MODIFICATION})
    list(TRANSFORM changes PREPEND "--modify;")
    set(launcher "${_ranktest_CMAKE}" -E env ${user_ENVIRONMENT} ${changes} --)
  endif()
  set(filter "")
  if(NOT _ranktest_TEST_FILTER STREQUAL "")
    set(filter "--gtest_filter=${_ranktest_TEST_FILTER}")
  endif()
  string(RANDOM LENGTH 12 unique)
  set(manifest "${_ranktest_STEM}-${unique}.manifest")
  execute_process(
    COMMAND ${launcher} "${_ranktest_PROGRAM}" ${_ranktest_EXTRA_ARGS} ${filter}
            "--ranktest_ctest_manifest=${manifest}"
    WORKING_DIRECTORY "${_ranktest_WORKING_DIRECTORY}"
    TIMEOUT ${_ranktest_DISCOVERY_TIMEOUT}
    RESULT_VARIABLE result OUTPUT_VARIABLE output ERROR_VARIABLE output)
  if(NOT result EQUAL 0 OR NOT EXISTS "${manifest}")
    file(REMOVE "${manifest}")
    if(result EQUAL 0)
      string(APPEND output "Is it linked with ranktest, and does it call RUN_ALL_TESTS()?")
    endif()
    # One argument of a command has a limit, and the reason is at the end.
    string(LENGTH "${output}" length)
    if(length GREATER 16000)
      math(EXPR start "${length} - 16000")
      string(SUBSTRING "${output}" ${start} -1 output)
    endif()
    _ranktest_add_failing_test(NOT_LISTED
      "${_ranktest_PROGRAM} did not list its tests (${result}):\n${output}")
    return()
  endif()
  include("${manifest}")
  file(REMOVE "${manifest}")
endfunction()

cmake_policy(POP)
