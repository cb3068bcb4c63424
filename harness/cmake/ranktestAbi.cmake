# Finds out at configure time what would otherwise be a page of compiler or linker errors: a
# compiler without C++20, and a library that was built for another C++ ABI.
include_guard(GLOBAL)

# Builds a program of `source` and the libraries that follow. Sets probe_passed, probe_output, and
# probe_answer: the text after "RANKTEST_ANSWER:" in the program. A success is remembered.
function(_ranktest_probe source)
  # try_compile() knows CMAKE_CXX_FLAGS, but not what the project gave to add_compile_options().
  get_directory_property(definitions COMPILE_DEFINITIONS)
  get_directory_property(options COMPILE_OPTIONS)
  list(TRANSFORM definitions PREPEND -D)
  list(APPEND options ${definitions})
  list(FILTER options INCLUDE REGEX "^(-D_GLIBCXX_USE_CXX11_ABI=|-stdlib=)")
  string(SHA1 key "${source};${ARGN};${options};${CMAKE_CXX_FLAGS};${CMAKE_EXE_LINKER_FLAGS}")

  set(passed TRUE)
  set(output "")
  if(NOT DEFINED _RANKTEST_PROBE_${key})
    set(CMAKE_TRY_COMPILE_TARGET_TYPE EXECUTABLE)
    set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
    set(program "${CMAKE_BINARY_DIR}/CMakeFiles/ranktest_probe")
    unset(passed)
    try_compile(passed SOURCE_FROM_VAR probe.cc source NO_CACHE CXX_STANDARD 20
      COMPILE_DEFINITIONS -w ${options} LINK_OPTIONS ${options} LINKER:--no-as-needed
      LINK_LIBRARIES ${ARGN} OUTPUT_VARIABLE output COPY_FILE "${program}")
    if(passed)
      file(STRINGS "${program}" answer REGEX "RANKTEST_ANSWER:" LIMIT_COUNT 1)
      string(REGEX REPLACE ".*RANKTEST_ANSWER:" "" answer "${answer}")
      set(_RANKTEST_PROBE_${key} "${answer}" CACHE INTERNAL "")
      file(REMOVE "${program}")
    endif()
  endif()
  set(probe_passed ${passed} PARENT_SCOPE)
  set(probe_output "${output}" PARENT_SCOPE)
  set(probe_answer "${_RANKTEST_PROBE_${key}}" PARENT_SCOPE)
endfunction()

# Sets `result` to the first line of probe_output that matches `pattern`, or to nothing.
function(_ranktest_probe_line result pattern)
  string(REGEX MATCH "[^\n]*(${pattern})[^\n]*" line "${probe_output}")
  set(${result} "${line}" PARENT_SCOPE)
endfunction()

# Sets `result` to the compiler's C++ library, such as "libstdc++ 12 (_GLIBCXX_USE_CXX11_ABI=1)".
function(_ranktest_identify_abi result)
  _ranktest_probe([[
    #include <ranges>
    #include <span>
    #define TEXT_OF(x) #x
    #define TEXT(x) TEXT_OF(x)
    #ifdef _LIBCPP_VERSION
    #define LIBRARY "libc++ " TEXT(_LIBCPP_VERSION)
    #else
    #define LIBRARY "libstdc++ " TEXT(_GLIBCXX_RELEASE) \
                    " (_GLIBCXX_USE_CXX11_ABI=" TEXT(_GLIBCXX_USE_CXX11_ABI) ")"
    #endif
    const char* volatile answer = "RANKTEST_ANSWER:" LIBRARY;
    int main() { return (std::span(answer, 1) | std::views::reverse).front(); }
  ]])
  if(NOT probe_passed)
    _ranktest_probe_line(line "error:")
    message(FATAL_ERROR
      "ranktest needs a compiler with C++20's ranges, such as g++ 12 or later.\n"
      " Found: ${CMAKE_CXX_COMPILER} (${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}), "
      "which says: ${line}\n"
      "Choose another with -DCMAKE_CXX_COMPILER, in a new build folder.")
  endif()
  set(${result} "${probe_answer}" PARENT_SCOPE)
endfunction()

# Stops unless the library files that follow can be linked. `function` is one of theirs whose name
# in the binary depends on the ABI of std::string, and `source` calls it. It is declared by hand,
# since the real headers take many seconds.
function(_ranktest_require_linkable name function source)
  _ranktest_probe("#include <string>\n${source}" ${ARGN})
  if(probe_passed)
    return()
  endif()
  _ranktest_identify_abi(abi)
  list(GET ARGN 0 file)
  set(found " Found: ${file}\n Compiler: ${CMAKE_CXX_COMPILER}, with ${abi}\n")
  _ranktest_probe_line(other_abi "${function}")
  _ranktest_probe_line(newer_runtime "@(GLIBCXX|CXXABI|GLIBC)_[0-9]|__cxa_call_terminate")
  if(other_abi)
    message(FATAL_ERROR
      "ranktest needs a ${name} with the compiler's C++ ABI, and this one has another.\n${found}"
      "PyTorch, conda-forge and Linux distributions build with libstdc++ and "
      "_GLIBCXX_USE_CXX11_ABI=1. Take -D_GLIBCXX_USE_CXX11_ABI and -stdlib out of your flags, or "
      "build ${name} with the same ones.")
  elseif(newer_runtime)
    message(FATAL_ERROR
      "ranktest needs a ${name} that the compiler can link, and this one was built for a newer "
      "C or C++ library.\n${found} Linker: ${newer_runtime}\n"
      "Use the compiler that it was built with (for a conda package, gxx_linux-64 in the same "
      "environment), or a ${name} that was built for this system.")
  endif()
  # Any other failure may be the probe's own, which lacks the libraries' further dependencies.
endfunction()

# Sets _ranktest_own_tools to how a project gets the `compiler` and the `prefixes` with which the
# package in `home` was built, if this machine has them.
function(_ranktest_offer_tools compiler prefixes home)
  if(NOT EXISTS "${compiler}")
    return()
  endif()
  list(PREPEND prefixes "${home}" ${CMAKE_PREFIX_PATH})
  list(REMOVE_DUPLICATES prefixes)
  list(FILTER prefixes INCLUDE REGEX .)
  string(CONCAT _ranktest_own_tools
    "\nOr take the compiler and the libraries that it was built with. A build folder keeps its first "
    "compiler, so that needs --fresh:\n"
    " cmake --fresh -S '${CMAKE_SOURCE_DIR}' -B '${CMAKE_BINARY_DIR}' -D 'CMAKE_CXX_COMPILER=${compiler}' "
    "-D 'CMAKE_PREFIX_PATH=${prefixes}'")
  return(PROPAGATE _ranktest_own_tools)
endfunction()

# Stops unless this compiler can link an installed ranktest that was compiled with `built_with`.
function(_ranktest_require_abi built_with)
  _ranktest_identify_abi(abi)
  foreach(side IN ITEMS abi built_with)
    string(REGEX MATCH "^([^ ]+) ([0-9]+)(.*)" ignored "${${side}}")
    set(${side}_kind "${CMAKE_MATCH_1}${CMAKE_MATCH_3}")
    set(${side}_release "${CMAKE_MATCH_2}")
  endforeach()
  if(NOT abi_kind STREQUAL built_with_kind OR abi_release LESS built_with_release)
    message(FATAL_ERROR
      "This ranktest needs the C++ ABI that it was built with: ${built_with}, or a later release.\n"
      " Found: ${CMAKE_CXX_COMPILER}, with ${abi}\n"
      "Build ranktest with your compiler and flags, as add_subdirectory and FetchContent do."
      "${_ranktest_own_tools}")
  endif()
endfunction()
