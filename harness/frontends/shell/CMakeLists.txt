# ranktest-shell and its Jupyter kernel. What is missing is left out, with a word on what to install.
find_program(RANKTEST_CLANG NAMES clang++)
set(missing "")
if(RANKTEST_CLANG)
  execute_process(COMMAND "${RANKTEST_CLANG}" -dumpversion OUTPUT_VARIABLE clang_version
                  OUTPUT_STRIP_TRAILING_WHITESPACE)
  execute_process(COMMAND "${RANKTEST_CLANG}" -print-resource-dir OUTPUT_VARIABLE clang_resources
                  OUTPUT_STRIP_TRAILING_WHITESPACE)
  # The two share compiled headers, so libclang must be that clang's own.
  get_filename_component(clang_root "${clang_resources}/../../.." ABSOLUTE)
  find_library(RANKTEST_LIBCLANG NAMES clang PATHS "${clang_root}/lib" NO_DEFAULT_PATH)
  find_path(RANKTEST_LIBCLANG_INCLUDE_DIR clang-c/Index.h PATHS "${clang_root}/include" NO_DEFAULT_PATH)
endif()
find_library(RANKTEST_LIBEDIT NAMES edit)
find_path(RANKTEST_LIBEDIT_INCLUDE_DIR histedit.h)
if(NOT RANKTEST_CLANG OR clang_version VERSION_LESS 21)
  set(missing "clang++ 21 or later")
elseif(NOT RANKTEST_LIBCLANG OR NOT RANKTEST_LIBCLANG_INCLUDE_DIR)
  set(missing "the libclang of ${RANKTEST_CLANG}, with its headers")
elseif(NOT RANKTEST_LIBEDIT OR NOT RANKTEST_LIBEDIT_INCLUDE_DIR)
  set(missing "libedit, with its headers")
endif()
if(missing)
  message(STATUS "ranktest: ranktest-shell is left out, since it needs ${missing}. To get it, run: "
                 "conda install --channel conda-forge clangxx clangdev libedit")
  return()
endif()

# ---- The programs that hold the ranks ----

add_library(ranktest_shell_case OBJECT worker/cell_server.cc worker/worker.cc)
ranktest_compile_by_folder(ranktest_shell_case)
# By its name, its test could be a user's. Its file keeps it out of reports.
target_compile_options(ranktest_shell_case PRIVATE -g1)
target_link_libraries(ranktest_shell_case PRIVATE ranktest_core nlohmann_json::nlohmann_json)
target_include_directories(ranktest_shell_case PRIVATE "${PROJECT_SOURCE_DIR}")
set(workers ranktest_shell_worker ranktest_shell_gpu_worker)
foreach(name IN LISTS workers)
  add_executable(${name} $<TARGET_OBJECTS:ranktest_shell_case>)
  # Cells may use all of these. Each comes before those that it needs, or it would be linked twice.
  set_target_properties(${name} PROPERTIES ENABLE_EXPORTS ON)
  if(name STREQUAL ranktest_shell_gpu_worker)
    ranktest_link_tests(${name} ranktest_emulated_gpu)
    target_link_libraries(${name} PRIVATE ranktest_emulator)
    ranktest_link_tests(${name} ranktest_machine ranktest_kernels)
  endif()
  ranktest_link_tests(${name} ranktest_c10d ranktest_core ranktest_runner GTest::gmock GTest::gtest)
endforeach()

# ---- How cells are compiled ----

set(flags --no-default-config -std=gnu++20 -fPIC -w -Werror=return-type "-resource-dir=${clang_resources}"
          -DNDEBUG)
# Cells must have the standard library that the ranks have.
foreach(folder IN LISTS CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES)
  if(folder MATCHES "/c\\+\\+")
    list(APPEND flags "-isystem${folder}")
  endif()
endforeach()
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  foreach(question IN ITEMS dumpmachine print-sysroot print-libgcc-file-name)
    execute_process(COMMAND "${CMAKE_CXX_COMPILER}" -${question} OUTPUT_VARIABLE ${question}
                    OUTPUT_STRIP_TRAILING_WHITESPACE)
  endforeach()
  cmake_path(GET print-libgcc-file-name PARENT_PATH gcc_folder)
  list(APPEND flags "--target=${dumpmachine}" "--gcc-install-dir=${gcc_folder}")
  if(print-sysroot)
    list(APPEND flags "--sysroot=${print-sysroot}")
  endif()
endif()
list(JOIN flags "\n" flags)
set(folders "$<TARGET_PROPERTY:ranktest_c10d,INTERFACE_INCLUDE_DIRECTORIES>")
set(folders "$<FILTER:$<REMOVE_DUPLICATES:${folders}>,EXCLUDE,^/usr/include$|^$|^${PROJECT_SOURCE_DIR}/(include|harness)>")
string(APPEND flags "\n-D$<JOIN:$<REMOVE_DUPLICATES:$<TARGET_PROPERTY:ranktest_c10d,INTERFACE_COMPILE_DEFINITIONS>>,\n-D>"
                    "\n-isystem$<JOIN:${folders},\n-isystem>\n")
# The declarations stand in only where libtorch has no headers of Gloo.
file(GENERATE OUTPUT cell_flags.txt CONTENT
  "${RANKTEST_CLANG}\n${PROJECT_SOURCE_DIR}/include\n${flags}-idirafter${PROJECT_SOURCE_DIR}/harness/libraries/torch/gloo_declarations\n")
set(home "${CMAKE_INSTALL_FULL_LIBEXECDIR}/ranktest")
file(RELATIVE_PATH to_headers "${home}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
file(RELATIVE_PATH to_package "${home}" "${CMAKE_INSTALL_FULL_LIBDIR}/cmake/ranktest")
file(RELATIVE_PATH to_home "${CMAKE_INSTALL_FULL_BINDIR}" "${home}")
file(GENERATE OUTPUT installed/cell_flags.txt CONTENT
  "${RANKTEST_CLANG}\n${to_headers}\n${flags}-idirafter<home>/${to_package}/gloo_declarations\n")

# ---- The front ends ----

add_library(ranktest_cells STATIC
  cell_compiler.cc cell_parser.cc cell_scope.cc cell_splitter.cc clang_unit.cc shell.cc shell_ranks.cc)
target_compile_features(ranktest_cells PUBLIC cxx_std_20)
target_compile_definitions(ranktest_cells PRIVATE "RANKTEST_SHELL_HOME=\"${to_home}\"")
target_include_directories(ranktest_cells PUBLIC "${PROJECT_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}/include")
target_include_directories(ranktest_cells SYSTEM PUBLIC "${RANKTEST_LIBCLANG_INCLUDE_DIR}")
target_link_libraries(ranktest_cells PUBLIC ranktest_runner ranktest::boost
                      "${RANKTEST_LIBCLANG}" nlohmann_json::nlohmann_json)
ranktest_compile_by_folder(ranktest_cells)

add_executable(ranktest_shell prompt.cc)
target_link_libraries(ranktest_shell PRIVATE ranktest_cells "${RANKTEST_LIBEDIT}")
target_include_directories(ranktest_shell SYSTEM PRIVATE "${RANKTEST_LIBEDIT_INCLUDE_DIR}")
set_target_properties(ranktest_shell PROPERTIES OUTPUT_NAME ranktest-shell)
set(front_ends ranktest_shell)

find_package(xeus-zmq 4 CONFIG QUIET)
if(xeus-zmq_FOUND)
  add_executable(ranktest_kernel kernel.cc)
  target_link_libraries(ranktest_kernel PRIVATE ranktest_cells xeus-zmq)
  target_compile_definitions(ranktest_kernel PRIVATE "RANKTEST_VERSION=\"${PROJECT_VERSION}\"")
  set_target_properties(ranktest_kernel PROPERTIES OUTPUT_NAME ranktest-kernel)
  list(APPEND front_ends ranktest_kernel)
else()
  message(STATUS "ranktest: the Jupyter kernel is left out, since it needs xeus-zmq 4. To get it, run: "
                 "conda install --channel conda-forge xeus xeus-zmq")
endif()
foreach(front_end IN LISTS front_ends)
  add_dependencies(${front_end} ${workers})
endforeach()

if(RANKTEST_INSTALL)
  set_target_properties(${front_ends} ${workers} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS ${front_ends})
  install(TARGETS ${workers} DESTINATION "${CMAKE_INSTALL_LIBEXECDIR}/ranktest")
  install(FILES "${CMAKE_CURRENT_BINARY_DIR}/installed/cell_flags.txt"
          DESTINATION "${CMAKE_INSTALL_LIBEXECDIR}/ranktest")
endif()
