ranktest_find_core_dependencies()
ranktest_find_json()

include(sources.cmake)

# An enclosing project's choice that the harness cannot take: where it is linked into both a shared
# library and the program, the two must share one state.
set(CMAKE_CXX_VISIBILITY_PRESET default)
set(CMAKE_VISIBILITY_INLINES_HIDDEN OFF)

# Static even under BUILD_SHARED_LIBS: only code in the program itself can replace the sanitizers'
# hooks and reach gcov's counters.
function(_ranktest_add_library name export_name)
  add_library(${name} STATIC ${ARGN})
  set_target_properties(${name} PROPERTIES EXPORT_NAME ${export_name} POSITION_INDEPENDENT_CODE ON)
  target_include_directories(${name} PRIVATE "${PROJECT_SOURCE_DIR}")
  ranktest_compile_by_folder(${name})
  list(APPEND exported_targets ${name})
  return(PROPAGATE exported_targets)
endfunction()
set(exported_targets "")

_ranktest_add_library(ranktest_runner detail_runner ${runner_sources})
target_compile_features(ranktest_runner PUBLIC cxx_std_20)
target_include_directories(ranktest_runner
  PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>"
         "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
target_link_libraries(ranktest_runner PRIVATE Threads::Threads ${CMAKE_DL_LIBS} ranktest::boost)
# Header-only, so users of the installed package do not need it.
target_include_directories(ranktest_runner SYSTEM PRIVATE
  "$<TARGET_PROPERTY:nlohmann_json::nlohmann_json,INTERFACE_INCLUDE_DIRECTORIES>")

# LLVM's reads a large program several times faster. One from elsewhere may be too old for this compiler.
cmake_path(GET CMAKE_ADDR2LINE PARENT_PATH toolchain_programs)
find_program(RANKTEST_ADDR2LINE NAMES llvm-addr2line "${CMAKE_ADDR2LINE}"
             PATHS "${toolchain_programs}" NO_DEFAULT_PATH DOC "What finds the lines of stacks")
set_source_files_properties(support/stacks/symbols.cc PROPERTIES
  COMPILE_DEFINITIONS "RANKTEST_ADDR2LINE=\"${RANKTEST_ADDR2LINE}\"")
# The first defines a function that the compiler declares in any file that throws. So the client
# links it too, with the second and no more.
set_source_files_properties(support/stacks/throws.cc support/stacks/unwind.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# These define functions with other types than those of the headers, which UBSan would hold against a caller.
set_source_files_properties(support/os/file_hooks.cc libraries/cuda/system_calls.cc libraries/cuda/signal_calls.cc
  libraries/cuda/unemulated.cc libraries/mpi/unemulated.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
  COMPILE_OPTIONS $<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=function>)
# gdb's script, as a string in the library.
file(READ runner/debug/ranktest_gdb.py gdb_script)
file(CONFIGURE OUTPUT ranktest_gdb.inc CONTENT "R\"script(@gdb_script@)script\"\n" @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS runner/debug/ranktest_gdb.py)
target_include_directories(ranktest_runner PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")

# The interpreter of PTX. Its loops must be vectorised and round as written, whatever the build's flags.
_ranktest_add_library(ranktest_kernels detail_kernels ${kernel_sources})
set_target_properties(ranktest_kernels PROPERTIES EXCLUDE_FROM_ALL "$<NOT:$<BOOL:${RANKTEST_INSTALL}>>")
target_link_libraries(ranktest_kernels PUBLIC ranktest_runner PRIVATE Boost::headers)
target_compile_options(ranktest_kernels PRIVATE -fno-strict-aliasing -fwrapv -fno-fast-math -fno-math-errno
  -fno-trapping-math -ffp-contract=off $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize" OR NOT RANKTEST_FAST_KERNELS)
  target_compile_definitions(ranktest_kernels PRIVATE RANKTEST_PORTABLE_KERNELS)
else()
  target_compile_options(ranktest_kernels PRIVATE -O2 -fno-semantic-interposition $<$<CXX_COMPILER_ID:GNU>:-fvect-cost-model=unlimited>)
endif()

# Streams, races and communicators. They do nothing until one of the next two uses them.
_ranktest_add_library(ranktest_machine detail_machine ${machine_sources})
set_target_properties(ranktest_machine PROPERTIES EXCLUDE_FROM_ALL "$<NOT:$<BOOL:${RANKTEST_INSTALL}>>")
target_link_libraries(ranktest_machine PUBLIC ranktest_runner PRIVATE Boost::headers ${CMAKE_DL_LIBS})
# GCC says so wrongly of nested braces.
target_compile_options(ranktest_machine PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
set_source_files_properties(libraries/loading/loading.cc PROPERTIES SKIP_PRECOMPILE_HEADERS ON
  SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS "-O2;-foptimize-sibling-calls;-fno-sanitize=all")
include(gloo.cmake)

# Takes the place of real libraries, whose `symbols` it has and whose headers are in `folder`. It is
# linked whole and first, so that it wins wherever a real one is named, and loaded code finds it.
function(_ranktest_add_emulation name export_name folder symbols)
  _ranktest_add_library(${name} ${export_name} ${ARGN})
  set_target_properties(${name} PROPERTIES
    # As system headers, its stand-ins might come after those that they replace.
    EXPORT_NO_SYSTEM ON SYSTEM OFF EXCLUDE_FROM_ALL "$<NOT:$<BOOL:${RANKTEST_INSTALL}>>")
  target_include_directories(${name}
    PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include/ranktest/${folder}>"
           "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}/ranktest/${folder}>")
  target_link_libraries(${name} PUBLIC ranktest_machine PRIVATE Boost::headers ${CMAKE_DL_LIBS})
  target_compile_options(${name} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
  list(TRANSFORM symbols PREPEND "--export-dynamic-symbol=")
  list(JOIN symbols "," symbols)
  target_link_options(${name} INTERFACE "$<HOST_LINK:SHELL:-Xlinker --whole-archive \"$<TARGET_FILE:$<TARGET_NAME:${name}>>\" -Xlinker --no-whole-archive>"
                      "LINKER:-u,dlopen,${symbols}")
  return(PROPAGATE exported_targets)
endfunction()

_ranktest_add_emulation(ranktest_emulator detail_emulator emulated "cu*;__cuda*;nccl*;nvml*;nvtx*;InitializeInjectionNvtx2" ${emulator_sources})
target_link_libraries(ranktest_emulator PRIVATE ranktest_kernels)
include(eigen.cmake)
_ranktest_add_emulation(ranktest_mpi detail_mpi emulated_mpi "MPI*;ompi_*" ${mpi_sources})

# The Python package needs no more, and so no GoogleTest.
if(RANKTEST_PYTHON_PACKAGE)
  add_subdirectory(frontends/python)
  return()
endif()

_ranktest_add_library(ranktest_core core ${core_sources})
add_library(ranktest::core ALIAS ranktest_core)
target_link_libraries(ranktest_core PUBLIC ranktest_runner GTest::gtest PRIVATE ranktest::boost)
# Linking is the whole set-up, so the entry must be kept although nothing calls it.
target_link_options(ranktest_core INTERFACE "LINKER:-u,RanktestLoadCore,-u,RanktestSeeThrows")
# For a filter that main() sets late. frontends/gtest/hook.cc has the wrapper of UnitTest::Run().
target_link_options(ranktest_core INTERFACE "LINKER:--wrap=_ZN7testing8UnitTest3RunEv")
# Otherwise each rank searches a hundred libraries for the functions that only ranks call.
target_link_options(ranktest_core INTERFACE "$<$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>:LINKER:-z,now>")
# Some of PyTorch's wheels export their own copy of std::filesystem, in which remove_all() calls
# address 0 (pytorch 133437). The library that the program names first is the one that it gets.
if(RANKTEST_CXX_ABI MATCHES "^libstdc")
  target_link_options(ranktest_core INTERFACE "LINKER:--push-state,--no-as-needed,-lstdc++,--pop-state")
endif()
# Apart, since a unity build would hide that one of its functions is inline.
set_source_files_properties(frontends/gtest/private_members.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

add_executable(ranktest_client frontends/ctest/client.cc frontends/ctest/warm_match.cc)
target_link_libraries(ranktest_client PRIVATE ranktest_runner)
add_executable(ranktest::client ALIAS ranktest_client)
set_target_properties(ranktest_client PROPERTIES EXPORT_NAME client)
target_include_directories(ranktest_client PRIVATE "${PROJECT_SOURCE_DIR}")
list(APPEND exported_targets ranktest_client)

foreach(target IN ITEMS "cuda;ranktest_emulator" "mpi;ranktest_mpi")
  list(POP_FRONT target name)
  add_library(ranktest_emulated_${name} INTERFACE)
  add_library(ranktest::emulated_${name} ALIAS ranktest_emulated_${name})
  set_target_properties(ranktest_emulated_${name} PROPERTIES EXPORT_NAME emulated_${name})
  target_link_libraries(ranktest_emulated_${name} INTERFACE ${target} ranktest_core)
  list(APPEND exported_targets ranktest_emulated_${name})
endforeach()

if(RANKTEST_WITH_TORCH)
  ranktest_find_torch("${CMAKE_CURRENT_SOURCE_DIR}/libraries/torch/gloo_declarations")
  ranktest_detect_nccl(nccl_found)
  option(RANKTEST_WITH_NCCL "Support backend=nccl, which needs a CUDA libtorch" ${nccl_found})
  if(RANKTEST_WITH_NCCL)
    ranktest_use_nccl()
  endif()
  # What the next two share. It links only the part of libtorch that is for the CPU.
  _ranktest_add_library(ranktest_c10d detail_c10d ${torch_sources})
  target_link_libraries(ranktest_c10d PUBLIC ranktest_core GTest::gmock ranktest::libtorch_cpu)
  # libtorch's headers have debug checks on state that only a debug build of libtorch keeps.
  target_compile_definitions(ranktest_c10d PRIVATE NDEBUG)
  target_link_options(ranktest_c10d INTERFACE "LINKER:-u,RanktestLoadTorch,-u,RanktestShowTensor")

  _ranktest_add_library(ranktest_torch ranktest libraries/torch/nccl/real_gpus.cc)
  add_library(ranktest::ranktest ALIAS ranktest_torch)
  target_link_libraries(ranktest_torch PUBLIC ranktest_c10d ranktest::libtorch)
  if(RANKTEST_WITH_NCCL)
    # USE_C10D_NCCL cannot tell: a CUDA libtorch's target defines it whatever the option says.
    target_compile_definitions(ranktest_torch PRIVATE NDEBUG RANKTEST_WITH_NCCL=1)
    target_link_options(ranktest_torch INTERFACE "LINKER:-u,RanktestLoadNccl")
  endif()

  _ranktest_add_library(ranktest_emulated_gpu emulated_gpu ${emulated_gpu_sources})
  add_library(ranktest::emulated_gpu ALIAS ranktest_emulated_gpu)
  set_target_properties(ranktest_emulated_gpu PROPERTIES EXCLUDE_FROM_ALL "$<NOT:$<BOOL:${RANKTEST_INSTALL}>>")
  target_link_libraries(ranktest_emulated_gpu PUBLIC ranktest_emulator ranktest_c10d PRIVATE Boost::headers)
  target_compile_definitions(ranktest_emulated_gpu PUBLIC USE_C10D_NCCL PRIVATE NDEBUG)
  # GCC says so wrongly of libtorch's Future.
  target_compile_options(ranktest_emulated_gpu PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
  target_link_options(ranktest_emulated_gpu INTERFACE "LINKER:-u,RanktestLoadEmulatedGpu")
  if(NOT RANKTEST_GLOO_FOUND)
    target_link_libraries(ranktest_emulated_cuda INTERFACE ranktest_c10d)
    target_link_libraries(ranktest_emulated_mpi INTERFACE ranktest_c10d)
  endif()

  option(RANKTEST_WITH_SHELL "Build ranktest-shell, if clang is there" ${PROJECT_IS_TOP_LEVEL})
  if(RANKTEST_WITH_SHELL)
    add_subdirectory(frontends/shell)
  endif()
endif()

if(RANKTEST_LINT_PYTHON)
  add_subdirectory(frontends/python)
endif()
if(RANKTEST_INSTALL)
  add_subdirectory(frontends/program)
else()
  add_subdirectory(frontends/program EXCLUDE_FROM_ALL)
endif()

if(RANKTEST_INSTALL)
  include(CMakePackageConfigHelpers)
  set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/ranktest")
  cmake_path(CONVERT "$ENV{CMAKE_PREFIX_PATH}" TO_CMAKE_PATH_LIST built_with_prefixes)
  list(PREPEND built_with_prefixes ${CMAKE_PREFIX_PATH})
  configure_package_config_file(cmake/ranktestConfig.cmake.in ranktestConfig.cmake
    INSTALL_DESTINATION "${package_dir}")
  write_basic_package_version_file(ranktestConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
  install(TARGETS ${exported_targets} EXPORT ranktestTargets
    RUNTIME DESTINATION "${CMAKE_INSTALL_LIBEXECDIR}")
  install(EXPORT ranktestTargets NAMESPACE ranktest:: DESTINATION "${package_dir}")
  install(DIRECTORY "${PROJECT_SOURCE_DIR}/include/" TYPE INCLUDE)
  install(DIRECTORY libraries/torch/gloo_declarations DESTINATION "${package_dir}")
  install(FILES
    "${CMAKE_CURRENT_BINARY_DIR}/ranktestConfig.cmake"
    "${CMAKE_CURRENT_BINARY_DIR}/ranktestConfigVersion.cmake"
    DESTINATION "${package_dir}")
  install(DIRECTORY cmake/ DESTINATION "${package_dir}" FILES_MATCHING PATTERN "*.cmake")
  install(FILES "${PROJECT_SOURCE_DIR}/LICENSE" TYPE DOC)
endif()
