# The Python package, as far as it needs no torch. pyproject.toml builds it.
find_package(Python 3.11...<3.14 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
include_directories("${PROJECT_SOURCE_DIR}")

# The runner and the emulator. The package has Python load it first, so that it stands before the C
# library and NVIDIA's. Of C++ it shows only its own names, since torch has other versions of the rest.
add_library(ranktest_python SHARED ../program/command_line.cc ../program/program_cases.cc
  ../program/program_input.cc ../program/result_file.cc)
ranktest_compile_by_folder(ranktest_python)
target_compile_features(ranktest_python PUBLIC cxx_std_20)
target_include_directories(ranktest_python PUBLIC "${PROJECT_SOURCE_DIR}/include")
target_link_libraries(ranktest_python PUBLIC Boost::headers PRIVATE nlohmann_json::nlohmann_json
  Threads::Threads ${CMAKE_DL_LIBS} -Wl,--whole-archive)
foreach(part IN ITEMS ranktest_emulator ranktest_kernels ranktest_machine ranktest_runner)
  target_link_libraries(ranktest_python PRIVATE "$<TARGET_FILE:${part}>")
  add_dependencies(ranktest_python ${part})
endforeach()
file(CONFIGURE OUTPUT hidden.map CONTENT "{ global: *8ranktest*; local: _Z*; asio_*; __cxa_throw; };\n")
target_link_libraries(ranktest_python PRIVATE -Wl,--no-whole-archive)
target_link_options(ranktest_python PRIVATE "LINKER:-z,now,--version-script=${CMAKE_CURRENT_BINARY_DIR}/hidden.map")

Python_add_library(ranktest_python_core MODULE WITH_SOABI addresses.cc exports.cc frames.cc hashes.cc module.cc
  rank.cc session.cc set_order.cc set_table.cc stack_depth.cc wording.cc)
ranktest_compile_by_folder(ranktest_python_core)
target_link_libraries(ranktest_python_core PRIVATE ranktest_python pybind11::headers)
# Python's headers for frames are C.
target_compile_options(ranktest_python_core PRIVATE -Wno-pedantic -Wno-missing-field-initializers)
set_target_properties(ranktest_python_core PROPERTIES OUTPUT_NAME _core INSTALL_RPATH "$ORIGIN")

if(NOT RANKTEST_PYTHON_PACKAGE)
  # For clang-tidy. _build.py compiles these.
  add_library(ranktest_python_torch OBJECT EXCLUDE_FROM_ALL device/module.cc device/real_cuda.cc)
  target_link_libraries(ranktest_python_torch PRIVATE ranktest_emulated_gpu Python::Module pybind11::headers)
  set_source_files_properties(device/real_cuda.cc PROPERTIES COMPILE_OPTIONS -fno-access-control)
  return()
endif()

install(TARGETS ranktest_python ranktest_python_core DESTINATION ranktest)
# What _build.py needs.
file(GENERATE OUTPUT built_with.txt
     CONTENT "${CMAKE_CXX_COMPILER}\n$<JOIN:$<TARGET_PROPERTY:Boost::headers,INTERFACE_INCLUDE_DIRECTORIES>,\n>\n")
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/built_with.txt" DESTINATION ranktest/sources)
install(DIRECTORY "${PROJECT_SOURCE_DIR}/include" "${PROJECT_SOURCE_DIR}/harness" DESTINATION ranktest/sources
        FILES_MATCHING PATTERN "*.h" PATTERN "*.hpp" REGEX "/(libraries/torch|python/device)/.*\\.cc$")
