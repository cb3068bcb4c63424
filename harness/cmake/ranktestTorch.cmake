# Finds libtorch: the project's own target, else a CMake package, else the wheel of the active
# Python. A part of ranktestDependencies.cmake.
include_guard(GLOBAL)

# Sets `result` to the active Python's folder of the module torch, or to nothing, and `python` to
# that Python.
function(_ranktest_find_wheel result python)
  set(${result} "" PARENT_SCOPE)
  if(Python3_EXECUTABLE)
    set(_ranktest_python "${Python3_EXECUTABLE}")
  elseif(Python_EXECUTABLE)
    set(_ranktest_python "${Python_EXECUTABLE}")
  else()
    find_program(_ranktest_python NAMES python3 python NAMES_PER_DIR PATHS ENV PATH
                 NO_DEFAULT_PATH NO_CACHE)
  endif()
  set(${python} "${_ranktest_python}" PARENT_SCOPE)
  if(_ranktest_python)
    # Importing torch would take seconds.
    execute_process(
      COMMAND "${_ranktest_python}" -c
              "import importlib.util as u, os; print(os.path.dirname(u.find_spec('torch').origin))"
      # pyenv and its like choose the Python by the folder.
      WORKING_DIRECTORY "${CMAKE_SOURCE_DIR}"
      OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
    set(${result} "${folder}" PARENT_SCOPE)
  endif()
endfunction()

# Sets Torch_DIR, or stops.
function(_ranktest_choose_torch)
  _ranktest_locate_chosen(Torch 2.10)
  if(NOT package_dir AND NOT IS_DIRECTORY "${Torch_DIR}")
    _ranktest_find_wheel(wheel python)
    if(wheel)
      _ranktest_locate(Torch 2.10 "${wheel}")
    elseif(python)
      list(APPEND package_seen "no module torch in the active Python, ${python}")
    endif()
  endif()
  if(NOT package_dir)
    _ranktest_refuse_torch("${package_seen}")
  endif()
  set(Torch_DIR "${package_dir}" CACHE PATH "The folder of Torch's CMake package" FORCE)
endfunction()

function(_ranktest_refuse_torch found)
  string(CONCAT advice
    "Install it in one of these ways, or add the folder of your own to CMAKE_PREFIX_PATH:\n"
    " pip:    pip install --upgrade torch      (in the Python that is first on PATH)\n"
    " conda:  conda install --channel conda-forge libtorch\n"
    "ranktest::core needs no libtorch: -DRANKTEST_WITH_TORCH=OFF builds it alone.")
  _ranktest_refuse(Torch libtorch 2.10 "${found}" "${advice}")
endfunction()

# Sets `result` to whether the CUDA language can be enabled, as a CUDA libtorch's package will do.
function(_ranktest_has_cuda_toolkit result)
  if(NOT DEFINED CMAKE_CUDA_COMPILER)
    include(CheckLanguage)
    set(CMAKE_MESSAGE_LOG_LEVEL WARNING)
    check_language(CUDA)
    if(NOT CMAKE_CUDA_COMPILER)
      # The project may have its own way to a compiler.
      unset(CMAKE_CUDA_COMPILER CACHE)
    endif()
  endif()
  set(${result} "${CMAKE_CUDA_COMPILER}" PARENT_SCOPE)
endfunction()

function(_ranktest_find_nccl_header torch_includes)
  # PyTorch's wheel has NCCL in a package beside its own. Another version's header would not fit.
  list(TRANSFORM torch_includes APPEND "/../../nvidia/nccl/include" OUTPUT_VARIABLE in_wheel)
  find_path(RANKTEST_NCCL_INCLUDE_DIR nccl.h PATHS ${in_wheel} ${torch_includes} NO_DEFAULT_PATH)
  find_path(RANKTEST_NCCL_INCLUDE_DIR nccl.h)
endfunction()

# Sets `result` to why the CUDA libtorch in `root` is not to be used for NCCL, or to nothing.
function(_ranktest_why_not_nccl result root)
  set(reason "")
  if(DEFINED RANKTEST_WITH_NCCL AND NOT RANKTEST_WITH_NCCL)
    set(reason "RANKTEST_WITH_NCCL is off")
  else()
    _ranktest_has_cuda_toolkit(has_toolkit)
    _ranktest_find_nccl_header("${root}/include")
    if(NOT has_toolkit)
      set(reason "there is no working nvcc on PATH")
    elseif(NOT RANKTEST_NCCL_INCLUDE_DIR)
      set(reason "there is no nccl.h")
    endif()
  endif()
  set(${result} "${reason}" PARENT_SCOPE)
endfunction()

# The package of a CUDA libtorch refuses to load without a CUDA toolkit, although Gloo needs only
# the two libraries for the CPU. This sets torch_includes, torch_files and torch_definitions for those.
function(_ranktest_use_cpu_libraries root)
  set(torch_includes "${root}/include" "${root}/include/torch/csrc/api/include")
  set(torch_files "${root}/lib/libtorch_cpu.so" "${root}/lib/libc10.so")
  file(STRINGS "${Torch_DIR}/../Caffe2/Caffe2Targets.cmake" line REGEX "USE_DISTRIBUTED")
  string(REGEX MATCHALL "USE_(DISTRIBUTED|C10D_GLOO|RPC|TENSORPIPE)" torch_definitions "${line}")
  return(PROPAGATE torch_includes torch_files torch_definitions)
endfunction()

# The wheel loads the NVIDIA libraries that pip has put beside it. The linker would check it against
# the toolkit's instead, and miss symbols where those are older.
function(_ranktest_prefer_wheels_libraries torch_library)
  get_filename_component(packages "${torch_library}/../../.." ABSOLUTE)
  file(GLOB folders "${packages}/nvidia/*/lib")
  list(TRANSFORM folders PREPEND "LINKER:-rpath-link=")
  target_link_options(ranktest::libtorch_cpu INTERFACE ${folders})
endfunction()

# Gives ranktest::libtorch the target torch, and sets the same variables as far as they are known.
function(_ranktest_use_torch_target)
  set(torch_includes "")
  set(torch_files "")
  foreach(target IN ITEMS torch_cpu c10 torch)
    if(TARGET ${target})
      get_property(includes TARGET ${target} PROPERTY INTERFACE_INCLUDE_DIRECTORIES)
      list(APPEND torch_includes ${includes})
    endif()
  endforeach()
  _ranktest_built_file(cpu torch_cpu)
  _ranktest_built_file(c10 c10)
  if(cpu AND c10)
    set(torch_files "${cpu}" "${c10}")
    get_property(torch_definitions TARGET torch_cpu PROPERTY INTERFACE_COMPILE_DEFINITIONS)
    _ranktest_prefer_wheels_libraries("${cpu}")
  endif()
  return(PROPAGATE torch_includes torch_files torch_definitions)
endfunction()

# Sets `result` to the version that the headers in `includes` state, or to nothing.
function(_ranktest_read_torch_version result includes)
  find_file(_ranktest_header NAMES torch/headeronly/version.h torch/version.h PATHS ${includes}
            NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH NO_CACHE)
  set(version "")
  if(_ranktest_header)
    file(STRINGS "${_ranktest_header}" version REGEX "^#define TORCH_VERSION_(MAJOR|MINOR|PATCH) ")
    list(TRANSFORM version REPLACE ".* " "")
    list(JOIN version . version)
  endif()
  set(${result} "${version}" PARENT_SCOPE)
endfunction()

# Stops unless the libraries in `files`, which were built with `definitions`, can run Gloo.
function(_ranktest_require_usable_torch files definitions)
  if(NOT "USE_C10D_GLOO" IN_LIST definitions)
    list(GET files 0 file)
    message(FATAL_ERROR
      "ranktest needs a libtorch with distributed support and Gloo.\n"
      " Found: ${file}, which was built without\n"
      "PyTorch's wheels for Linux (pip install torch) and conda-forge's libtorch have both. Build "
      "your own with USE_DISTRIBUTED=1 USE_GLOO=1.")
  endif()
  _ranktest_require_linkable(libtorch torchCheckFail [[
    namespace c10::detail { void torchCheckFail(const char*, const char*, unsigned, const std::string&); }
    int main() { c10::detail::torchCheckFail("", "", 0, std::string()); }
  ]] ${files})
endfunction()

# Defines ranktest::libtorch: libtorch with all that its c10d headers need. ranktest::libtorch_cpu
# is the same without libtorch_cuda. Sets RANKTEST_TORCH_VERSION.
function(ranktest_find_torch gloo_declarations)
  if(TARGET ranktest::libtorch)
    return()
  endif()
  if(NOT TARGET GTest::gmock)
    message(FATAL_ERROR
      "ranktest's tensor matchers need gMock.\n Found: GoogleTest without the target GTest::gmock\n"
      "Build GoogleTest with BUILD_GMOCK=ON, or on Debian run: apt-get install libgmock-dev")
  endif()
  add_library(ranktest::libtorch INTERFACE IMPORTED GLOBAL)
  add_library(ranktest::libtorch_cpu INTERFACE IMPORTED GLOBAL)
  target_compile_features(ranktest::libtorch_cpu INTERFACE cxx_std_20)

  set(no_nccl "")
  set(found_here FALSE)
  if(NOT TARGET torch)
    _ranktest_choose_torch()
    get_filename_component(root "${Torch_DIR}/../../.." ABSOLUTE)
    if(EXISTS "${root}/lib/libtorch_cuda.so")
      _ranktest_why_not_nccl(no_nccl "${root}")
    endif()
    if(NOT no_nccl)
      set(CMAKE_FIND_PACKAGE_TARGETS_GLOBAL TRUE)
      # libtorch contains kineto, and yet warns if it finds no such library beside it.
      set(kineto_LIBRARY torch)
      # Torch's package would take the first Caffe2 on CMAKE_PREFIX_PATH, which may be another's.
      set(Caffe2_DIR "${Torch_DIR}/../Caffe2")
      find_package(Torch CONFIG REQUIRED QUIET)
      set(found_here TRUE)
    endif()
  endif()
  if(no_nccl)
    message(STATUS "ranktest: using the CUDA libtorch in ${root} for Gloo only: ${no_nccl}")
    set_property(TARGET ranktest::libtorch PROPERTY RANKTEST_NO_NCCL "${no_nccl}")
    _ranktest_use_cpu_libraries("${root}")
  else()
    _ranktest_use_torch_target()
  endif()
  # Every library is paid for at each fork, and Torch's target also adds run paths that do not exist.
  if(no_nccl OR (torch_files AND (TARGET torch_cuda OR found_here)))
    target_include_directories(ranktest::libtorch_cpu INTERFACE ${torch_includes})
    target_link_libraries(ranktest::libtorch_cpu INTERFACE ${torch_files})
    target_compile_definitions(ranktest::libtorch_cpu INTERFACE ${torch_definitions})
  else()
    target_link_libraries(ranktest::libtorch_cpu INTERFACE torch)
  endif()
  _ranktest_built_file(rest torch)
  if(found_here AND torch_files AND rest AND NOT TARGET torch_cuda)
    target_link_libraries(ranktest::libtorch_cpu INTERFACE "-Wl,--push-state,--as-needed,${rest},--pop-state")
  elseif(NOT no_nccl)
    target_link_libraries(ranktest::libtorch INTERFACE torch)
  endif()
  target_link_libraries(ranktest::libtorch INTERFACE ranktest::libtorch_cpu)
  set_property(TARGET ranktest::libtorch PROPERTY RANKTEST_TORCH_INCLUDES "${torch_includes}")
  target_compile_definitions(ranktest::libtorch_cpu INTERFACE USE_DISTRIBUTED USE_C10D_GLOO)

  _ranktest_read_torch_version(version "${torch_includes}")
  _ranktest_accepts(accepted Torch 2.10 "${version}")
  if(version AND NOT accepted)
    _ranktest_refuse_torch("${version}, as the project's target torch")
  endif()
  set(RANKTEST_TORCH_VERSION "${version}" PARENT_SCOPE)
  if(torch_files)
    _ranktest_require_usable_torch("${torch_files}" "${torch_definitions}")
  endif()

  # libtorch contains Gloo and ships ProcessGroupGloo.hpp, but mostly not the Gloo headers that this
  # includes. Declarations of our own then stand in for them, and give way to the project's. A Gloo
  # without common/store.h is older than any libtorch that will do, and has other layouts.
  find_path(RANKTEST_GLOO_INCLUDE_DIR gloo/common/store.h HINTS ${torch_includes} NO_CACHE)
  if(RANKTEST_GLOO_INCLUDE_DIR)
    target_include_directories(ranktest::libtorch_cpu INTERFACE "${RANKTEST_GLOO_INCLUDE_DIR}")
  else()
    target_include_directories(ranktest::libtorch_cpu INTERFACE "${gloo_declarations}")
  endif()
endfunction()

# Sets `result` to what was found in place of all that backend=nccl needs, or to nothing.
function(_ranktest_nccl_obstacle result)
  get_target_property(reason ranktest::libtorch RANKTEST_NO_NCCL)
  set(found "")
  if(reason)
    set(found "a CUDA libtorch, but ${reason}")
  elseif(NOT TARGET torch_cuda)
    set(found "a libtorch without CUDA")
  else()
    get_target_property(torch_includes ranktest::libtorch RANKTEST_TORCH_INCLUDES)
    get_target_property(definitions torch_cuda INTERFACE_COMPILE_DEFINITIONS)
    find_file(_ranktest_backend NAMES ProcessGroupNCCL.hpp nccl2/ProcessGroupNCCL.hpp
              PATHS ${torch_includes} PATH_SUFFIXES torch/csrc/distributed/c10d
              NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH NO_CACHE)
    _ranktest_find_nccl_header("${torch_includes}")
    if(NOT "USE_C10D_NCCL" IN_LIST definitions OR NOT _ranktest_backend)
      set(found "a CUDA libtorch without ProcessGroupNCCL")
    elseif(NOT RANKTEST_NCCL_INCLUDE_DIR)
      set(found "a CUDA libtorch, but there is no nccl.h")
    endif()
  endif()
  set(${result} "${found}" PARENT_SCOPE)
endfunction()

function(ranktest_detect_nccl result)
  _ranktest_nccl_obstacle(found)
  if(found)
    set(${result} OFF PARENT_SCOPE)
  else()
    set(${result} ON PARENT_SCOPE)
  endif()
endfunction()

function(ranktest_use_nccl)
  _ranktest_nccl_obstacle(found)
  if(found)
    message(FATAL_ERROR
      "RANKTEST_WITH_NCCL needs a CUDA build of libtorch, a CUDA toolkit and NCCL's nccl.h.\n"
      " Found: ${found}\n"
      "Put nvcc on PATH and the others on CMAKE_PREFIX_PATH, or build ranktest with "
      "-DRANKTEST_WITH_NCCL=OFF.")
  endif()
  # First, since the toolkit's folder may have an nccl.h too.
  target_include_directories(ranktest::libtorch BEFORE INTERFACE "${RANKTEST_NCCL_INCLUDE_DIR}")
endfunction()
