# Finds what ranktest stands on, for its own build and for the installed package alike. Targets
# that the enclosing project already has are used as they are.
#
# The installed package sets _ranktest_built_with_<package> to the versions that it was compiled
# against. None of these libraries keeps its ABI from one minor version to the next.
include_guard(GLOBAL)

include("${CMAKE_CURRENT_LIST_DIR}/ranktestAbi.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/ranktestTorch.cmake")

# Sets `result` to whether `version` of `package` will do.
function(_ranktest_accepts result package minimum version)
  string(REGEX MATCH "^[0-9]+\\.[0-9]+" series "${version}")
  string(REGEX MATCH "^[0-9]+\\.[0-9]+" built_with "${_ranktest_built_with_${package}}")
  if(series VERSION_GREATER_EQUAL minimum AND (NOT built_with OR series STREQUAL built_with))
    set(${result} TRUE PARENT_SCOPE)
  else()
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

# Stops for want of `package`, which people call `name`. `found` lists what there is instead.
function(_ranktest_refuse package name minimum found advice)
  if(_ranktest_built_with_${package})
    set(need "This ranktest needs ${name} ${_ranktest_built_with_${package}}, which it was built with.")
    string(CONCAT advice "Add that version's folder to CMAKE_PREFIX_PATH, or build ranktest "
                         "against yours, as add_subdirectory and FetchContent do." "${_ranktest_own_tools}")
  else()
    set(need "ranktest needs ${name} ${minimum} or later.")
  endif()
  if(found STREQUAL "")
    set(found "none")
  endif()
  list(REMOVE_DUPLICATES found)
  list(JOIN found "\n Found: " found)
  message(FATAL_ERROR "${need}\n Found: ${found}\n${advice}")
endfunction()

# Looks where find_package(`package`) would, or only in the prefixes that follow, but loads nothing.
# Sets package_dir to the first that will do, if any, and appends to package_seen what will not.
function(_ranktest_locate package minimum)
  if(ARGN)
    set(where PATHS ${ARGN} NO_DEFAULT_PATH)
  else()
    set(where HINTS ENV ${package}_DIR)
    set(_ranktest_any_ROOT ${${package}_ROOT} $ENV{${package}_ROOT})
  endif()
  # No package has this version, so each is considered and none is loaded.
  find_package(_ranktest_any 999999 EXACT CONFIG QUIET NAMES ${package} ${where})
  unset(_ranktest_any_DIR CACHE)

  set(package_dir "" PARENT_SCOPE)
  foreach(config version IN ZIP_LISTS _ranktest_any_CONSIDERED_CONFIGS _ranktest_any_CONSIDERED_VERSIONS)
    cmake_path(GET config PARENT_PATH folder)
    _ranktest_accepts(accepted ${package} ${minimum} "${version}")
    if(accepted)
      set(package_dir "${folder}" PARENT_SCOPE)
      return()
    endif()
    list(APPEND package_seen "${version} in ${folder}")
  endforeach()
  set(package_seen "${package_seen}" PARENT_SCOPE)
endfunction()

# As _ranktest_locate, but a <package>_DIR that is set and exists is the only place.
macro(_ranktest_locate_chosen package minimum)
  set(package_seen "")
  if(IS_DIRECTORY "${${package}_DIR}")
    _ranktest_locate(${package} ${minimum} "${${package}_DIR}")
    list(TRANSFORM package_seen APPEND " (${package}_DIR; cmake -U ${package}_DIR forgets it)")
  else()
    _ranktest_locate(${package} ${minimum})
  endif()
endmacro()

# Sets <package>_DIR to a version that will do, or stops.
function(_ranktest_choose package name minimum debian conda)
  _ranktest_locate_chosen(${package} ${minimum})
  if(NOT package_dir)
    string(CONCAT advice "Install it, or add the folder of your own to CMAKE_PREFIX_PATH:\n"
      " Debian 12:  apt-get install ${debian}\n"
      " conda:      conda install --channel conda-forge ${conda}")
    _ranktest_refuse(${package} "${name}" ${minimum} "${package_seen}" "${advice}")
  endif()
  set(${package}_DIR "${package_dir}" CACHE PATH "The folder of ${package}'s CMake package" FORCE)
endfunction()

# Sets `result` to the file of a library target that is already built, or to nothing.
function(_ranktest_built_file result target)
  set(file "")
  if(TARGET ${target})
    get_target_property(imported ${target} IMPORTED)
    get_target_property(type ${target} TYPE)
    if(imported AND NOT type STREQUAL "INTERFACE_LIBRARY")
      get_target_property(file ${target} LOCATION)
    endif()
  endif()
  if(NOT EXISTS "${file}")
    set(file "")
  endif()
  set(${result} "${file}" PARENT_SCOPE)
endfunction()

# Sets RANKTEST_GTEST_VERSION, which is empty if the project's own target does not tell.
function(_ranktest_find_gtest)
  if(NOT TARGET GTest::gtest)
    _ranktest_choose(GTest GoogleTest 1.12 "libgtest-dev libgmock-dev" gtest)
    find_package(GTest CONFIG REQUIRED)
  endif()
  # A GoogleTest that is built from source has the property.
  get_target_property(version GTest::gtest VERSION)
  if(NOT version)
    set(version "${GTest_VERSION}")
  endif()
  _ranktest_accepts(accepted GTest 1.12 "${version}")
  if(version AND NOT accepted)
    _ranktest_refuse(GTest GoogleTest 1.12 "${version}, as the project's target GTest::gtest"
                     "Give the project a later GoogleTest.")
  endif()
  set(RANKTEST_GTEST_VERSION "${version}" PARENT_SCOPE)

  _ranktest_built_file(library GTest::gtest)
  if(library)
    _ranktest_require_linkable(GoogleTest FormatFileLocation [[
      namespace testing::internal { std::string FormatFileLocation(const char*, int); }
      int main() { return testing::internal::FormatFileLocation("", 0).empty(); }
    ]] "${library}" -pthread)
  endif()
endfunction()

# Sets RANKTEST_BOOST_VERSION. Only headers are used, since each fork pays for each library's
# mappings. Their inline functions still meet the user's.
function(_ranktest_find_boost)
  set(folders "")
  if(TARGET boost_asio AND TARGET Boost::headers AND NOT _ranktest_built_with_Boost)
    # The project builds Boost itself, and each library has its own folder of headers.
    foreach(library IN ITEMS algorithm asio nowide process)
      list(APPEND folders "$<TARGET_PROPERTY:boost_${library},INTERFACE_INCLUDE_DIRECTORIES>")
    endforeach()
  else()
    _ranktest_choose(Boost Boost 1.81 libboost1.81-dev libboost-devel)
    find_package(Boost CONFIG REQUIRED)
  endif()
  if(NOT TARGET ranktest::boost)
    add_library(ranktest::boost INTERFACE IMPORTED GLOBAL)
    target_link_libraries(ranktest::boost INTERFACE Boost::headers)
    target_include_directories(ranktest::boost INTERFACE ${folders})
  endif()
  set(RANKTEST_BOOST_VERSION "${Boost_VERSION}" PARENT_SCOPE)
endfunction()

# Sets what the installed package must remember: RANKTEST_CXX_ABI, RANKTEST_GTEST_VERSION and
# RANKTEST_BOOST_VERSION.
function(ranktest_find_core_dependencies)
  # So that the targets reach the user's folders too.
  set(CMAKE_FIND_PACKAGE_TARGETS_GLOBAL TRUE)
  _ranktest_identify_abi(RANKTEST_CXX_ABI)
  find_package(Threads REQUIRED)
  if(NOT RANKTEST_PYTHON_PACKAGE)
    _ranktest_find_gtest()
  endif()
  _ranktest_find_boost()
  return(PROPAGATE RANKTEST_CXX_ABI RANKTEST_GTEST_VERSION RANKTEST_BOOST_VERSION)
endfunction()

# It is header-only, so only ranktest's own build needs it.
function(ranktest_find_json)
  if(NOT TARGET nlohmann_json::nlohmann_json)
    _ranktest_choose(nlohmann_json nlohmann_json 3.11 nlohmann-json3-dev nlohmann_json)
    find_package(nlohmann_json CONFIG REQUIRED)
  endif()
endfunction()
