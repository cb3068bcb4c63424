# Finds what ranktest stands on, for its own build and for the installed package alike. Targets
# that the enclosing project already has are used as they are.
include_guard(GLOBAL)

# Sets RANKTEST_BOOST_LIBRARIES.
function(ranktest_find_core_dependencies)
  # So that the targets reach the user's folders too.
  set(CMAKE_FIND_PACKAGE_TARGETS_GLOBAL TRUE)
  find_package(Threads REQUIRED)
  if(NOT TARGET GTest::gtest)
    find_package(GTest 1.12 CONFIG REQUIRED)
  endif()
  find_package(Boost 1.81 CONFIG REQUIRED)
  # Boost.Process became a compiled library in 1.86.
  if(Boost_VERSION VERSION_GREATER_EQUAL 1.86)
    set(component process)
  else()
    set(component filesystem)
  endif()
  find_package(Boost 1.81 CONFIG REQUIRED COMPONENTS ${component})
  set(RANKTEST_BOOST_LIBRARIES Boost::headers Boost::${component} PARENT_SCOPE)
endfunction()

# Defines ranktest::libtorch: libtorch with all that its c10d headers need.
function(ranktest_find_torch gloo_declarations)
  if(TARGET ranktest::libtorch)
    return()
  endif()
  set(CMAKE_FIND_PACKAGE_TARGETS_GLOBAL TRUE)
  if(NOT TARGET torch)
    # libtorch contains kineto, and yet warns if it finds no such library beside it.
    set(kineto_LIBRARY torch)
    find_package(Torch 2.10 CONFIG QUIET)
    if(NOT Torch_FOUND)
      message(FATAL_ERROR
        "ranktest needs libtorch 2.10 or later (versions seen: '${Torch_CONSIDERED_VERSIONS}'). "
        "${Torch_NOT_FOUND_MESSAGE}\n"
        "Add its folder to CMAKE_PREFIX_PATH, or build ranktest::core alone with "
        "-DRANKTEST_WITH_TORCH=OFF.")
    endif()
  endif()

  add_library(ranktest::libtorch INTERFACE IMPORTED GLOBAL)
  target_link_libraries(ranktest::libtorch INTERFACE torch)
  target_compile_definitions(ranktest::libtorch INTERFACE USE_DISTRIBUTED USE_C10D_GLOO)

  # libtorch contains Gloo and ships ProcessGroupGloo.hpp, but mostly not the Gloo headers that this
  # includes. Declarations of our own then stand in for them.
  get_target_property(torch_includes c10 INTERFACE_INCLUDE_DIRECTORIES)
  find_path(RANKTEST_GLOO_INCLUDE_DIR gloo/rendezvous/store.h PATHS ${torch_includes}
            NO_DEFAULT_PATH NO_CACHE)
  if(NOT RANKTEST_GLOO_INCLUDE_DIR)
    target_include_directories(ranktest::libtorch INTERFACE "${gloo_declarations}")
  endif()
endfunction()

# Sets `result` to whether libtorch has ProcessGroupNCCL, and the header that this needs is there.
function(ranktest_detect_nccl result)
  set(${result} OFF PARENT_SCOPE)
  if(TARGET torch_cuda)
    get_target_property(torch_includes c10 INTERFACE_INCLUDE_DIRECTORIES)
    # PyTorch's wheel has NCCL in a package beside its own.
    list(TRANSFORM torch_includes APPEND "/../../nvidia/nccl/include" OUTPUT_VARIABLE in_wheel)
    find_path(RANKTEST_NCCL_INCLUDE_DIR nccl.h HINTS ${torch_includes} ${in_wheel})
    if(RANKTEST_NCCL_INCLUDE_DIR)
      set(${result} ON PARENT_SCOPE)
    endif()
  endif()
endfunction()

function(ranktest_use_nccl)
  ranktest_detect_nccl(found)
  if(NOT found)
    message(FATAL_ERROR
      "RANKTEST_WITH_NCCL needs a CUDA build of libtorch and NCCL's nccl.h. Add both to "
      "CMAKE_PREFIX_PATH, or build ranktest with -DRANKTEST_WITH_NCCL=OFF.")
  endif()
  target_compile_definitions(ranktest::libtorch INTERFACE USE_C10D_NCCL)
  target_include_directories(ranktest::libtorch INTERFACE "${RANKTEST_NCCL_INCLUDE_DIR}")
endfunction()
