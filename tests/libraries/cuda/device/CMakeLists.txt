# Kernels as nvcc compiles them.
if(NOT RANKTEST_NVCC OR under_tsan)
  if(NOT RANKTEST_NVCC)
    add_test(NAME DeviceCode.NeedsNvcc COMMAND sh -c "echo 'There is no nvcc, so no kernel was run.'; exit 77")
    set_tests_properties(DeviceCode.NeedsNvcc PROPERTIES SKIP_RETURN_CODE 77)
  endif()
  return()
endif()
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA_RUNTIME_LIBRARY None)  # The libraries of kernels find it in the program.

add_executable(device_tests device_test.cc findings_test.cc tensor_cores_test.cc kernels.cu)
target_compile_options(device_tests PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:-g;-lineinfo>")
target_link_libraries(device_tests PRIVATE ranktest::emulated_cuda GTest::gmock GTest::gtest_main)
compile_as_one(device_tests)
ranktest_discover_tests(device_tests)

add_library(tensor_cores OBJECT tensor_cores.cu)
set_target_properties(tensor_cores PROPERTIES CUDA_ARCHITECTURES 80-virtual)
target_compile_options(tensor_cores PRIVATE -lineinfo)
target_link_libraries(device_tests PRIVATE tensor_cores)

# For the libraries of which ranktest has no headers.
if(RANKTEST_TOOLKIT_HEADERS)
  add_executable(library_tests ../questions_test.cc ../../cublas/findings_test.cc ../../cublas/products_test.cc
                 ../../curand/curand_test.cc)
  use_toolkit_headers(library_tests)
  target_link_libraries(library_tests PRIVATE ranktest::emulated_cuda GTest::gmock GTest::gtest_main)
  compile_as_one(library_tests)
  ranktest_discover_tests(library_tests)
endif()

# A library of programs that check themselves, built in one of the ways that people build theirs.
function(add_programs name source architecture)
  add_library(${name} MODULE ${source})
  set_target_properties(${name} PROPERTIES CUDA_ARCHITECTURES ${architecture} PREFIX "")
  target_compile_options(${name} PRIVATE ${ARGN})
  add_dependencies(device_tests ${name})
  set(libraries "${libraries}\"${name}\"," PARENT_SCOPE)
endfunction()

add_programs(lines programs.cu 80-virtual -lineinfo)
if(NOT under_sanitizer)
  add_programs(debug programs.cu 75-virtual -G --no-compress)
  add_programs(linked programs.cu 80 -Xfatbin=-compress-all --compress-mode=speed)
  set_target_properties(linked PROPERTIES CUDA_SEPARABLE_COMPILATION ON)
  add_programs(newest programs.cu 120-virtual --default-stream=per-thread)
  add_programs(thrust thrust_programs.cu 120-virtual)
endif()
target_compile_definitions(device_tests PRIVATE
  "$<$<COMPILE_LANGUAGE:CXX>:LIBRARIES=${libraries};LIBRARY_DIR=\"${CMAKE_CURRENT_BINARY_DIR}\">")

add_library(without_ptx OBJECT without_ptx.cu)
set_target_properties(without_ptx PROPERTIES CUDA_ARCHITECTURES 80-real)
target_link_libraries(device_tests PRIVATE without_ptx)

# The ways in which a library that ships links the runtime. Only the tests know ranktest.
if(NOT under_sanitizer)
  find_package(CUDAToolkit REQUIRED)
  add_library(linking_library OBJECT ../../../subjects/linking_library.cc)
  set_target_properties(linking_library PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_link_libraries(linking_library PRIVATE CUDA::toolkit)
  add_library(plugin_of_library MODULE $<TARGET_OBJECTS:linking_library>)
  set_target_properties(plugin_of_library PROPERTIES LIBRARY_OUTPUT_DIRECTORY "$<1:${CMAKE_CURRENT_BINARY_DIR}/plugins>")
  foreach(way IN ITEMS "static_with_static;STATIC;cudart_static" "with_static_runtime;MODULE;cudart_static"
                       "with_shared_runtime;MODULE;cudart")
    list(POP_FRONT way name kind)
    add_library(${name} ${kind} $<TARGET_OBJECTS:linking_library>)
    target_link_libraries(${name} PRIVATE CUDA::${way})
    set_target_properties(${name} PROPERTIES BUILD_RPATH "${CMAKE_CURRENT_BINARY_DIR}/plugins")
  endforeach()
  target_sources(device_tests PRIVATE ../linking_test.cc)
  get_target_property(before device_tests LINK_LIBRARIES)
  set_target_properties(device_tests PROPERTIES LINK_LIBRARIES "static_with_static;${before}")
  uses_programs(device_tests with_static_runtime with_shared_runtime plugin_of_library)
endif()

# For ci/compare-gpus.
if(NOT under_sanitizer)
  add_executable(real_instructions EXCLUDE_FROM_ALL ../../../emulator/kernels/instructions_test.cc
                 ../../../emulator/kernels/real_rows.cc)
  target_link_libraries(real_instructions PRIVATE ranktest_kernels ranktest_machine CUDA::cudart GTest::gmock_main)
endif()
