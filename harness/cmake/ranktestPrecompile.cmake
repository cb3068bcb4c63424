# ranktest_precompile(<target>...)
#
# Precompiles ranktest's headers for these targets, with libtorch's where they link it. Targets that
# are compiled alike share one header; a compiler would refuse it to the others, so they get their own.
include_guard(GLOBAL)

function(ranktest_precompile)
  if(ARGC EQUAL 0)
    message(FATAL_ERROR "ranktest_precompile needs one or more targets.")
  endif()
  foreach(target IN LISTS ARGN)
    if(NOT TARGET ${target})
      message(FATAL_ERROR "ranktest_precompile: there is no target '${target}'.")
    endif()
  endforeach()
  # At the end of the folder, when their options are known.
  cmake_language(EVAL CODE "cmake_language(DEFER CALL _ranktest_precompile_now [[${ARGN}]])")
endfunction()

function(_ranktest_precompile_now targets)
  if(CMAKE_DISABLE_PRECOMPILE_HEADERS)
    return()
  endif()
  foreach(target IN LISTS targets)
    _ranktest_spare_module_scan(${target})
    set(settings "")
    foreach(property IN ITEMS SOURCE_DIR TYPE COMPILE_DEFINITIONS COMPILE_FEATURES COMPILE_FLAGS
                              COMPILE_OPTIONS CXX_EXTENSIONS CXX_STANDARD CXX_VISIBILITY_PRESET
                              ENABLE_EXPORTS INCLUDE_DIRECTORIES LINK_LIBRARIES POSITION_INDEPENDENT_CODE)
      get_target_property(value ${target} ${property})
      string(APPEND settings "|${value}")
    endforeach()
    get_target_property(type ${target} TYPE)
    get_target_property(own_headers ${target} PRECOMPILE_HEADERS)
    # CMake gives each shared library a definition of its own.
    if(own_headers OR type MATCHES "SHARED|MODULE")
      string(APPEND settings "${target}")
    endif()
    string(SHA1 key "${settings}")
    if(DEFINED owner_${key})
      target_precompile_headers(${target} REUSE_FROM ${owner_${key}})
    else()
      set(owner_${key} ${target})
      target_precompile_headers(${target} PRIVATE
        "$<$<COMPILE_LANGUAGE:CXX>:<ranktest/detail/precompiled.h$<ANGLE-R>>")
    endif()
  endforeach()
endfunction()

# From CMake 3.28 on, sources are scanned for modules by default, and g++ then ignores a precompiled
# header without a word. So the scan goes, unless the user asks for it or the target may need it.
function(_ranktest_spare_module_scan target)
  get_target_property(scan ${target} CXX_SCAN_FOR_MODULES)
  if(CMAKE_VERSION VERSION_LESS 3.28 OR NOT scan STREQUAL "scan-NOTFOUND")
    return()
  endif()
  set(open ${target})
  set(seen "")
  while(NOT open STREQUAL "")
    list(POP_FRONT open name)
    if(name IN_LIST seen OR NOT TARGET "${name}")
      continue()
    endif()
    list(APPEND seen "${name}")
    foreach(property IN ITEMS CXX_MODULE_STD CXX_MODULE_SETS INTERFACE_CXX_MODULE_SETS)
      get_target_property(modules ${name} ${property})
      if(modules)
        return()
      endif()
    endforeach()
    get_target_property(own ${name} LINK_LIBRARIES)
    get_target_property(passed_on ${name} INTERFACE_LINK_LIBRARIES)
    # Each word, also within generator expressions.
    string(REGEX MATCHALL "[A-Za-z0-9_.+-]+(::[A-Za-z0-9_.+-]+)*" words "${own};${passed_on}")
    list(APPEND open ${words})
  endwhile()
  # This folder sees its own imported targets, and only the top one sees those of later folders.
  if(CMAKE_CURRENT_SOURCE_DIR STREQUAL CMAKE_SOURCE_DIR)
    set_target_properties(${target} PROPERTIES CXX_SCAN_FOR_MODULES OFF)
  else()
    cmake_language(EVAL CODE
      "cmake_language(DEFER DIRECTORY [[${CMAKE_SOURCE_DIR}]] CALL _ranktest_spare_module_scan ${target})")
  endif()
endfunction()
