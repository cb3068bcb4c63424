# Kernels as nvcc compiles them.
if(NOT RANKTEST_NVCC OR under_tsan)
  if(NOT RANKTEST_NVCC)
    add_test(NAME DeviceCode.NeedsNvcc COMMAND sh -c "echo 'There is no nvcc, so no kernel was run.'; exit 77")
    set_tests_properties(DeviceCode.NeedsNvcc PROPERTIES SKIP_RETURN_CODE 77)
  endif()
  return()
endif()
set(CMAKE_CUDA_STANDARD 17)

add_executable(device_tests device_test.cc findings_test.cc kernels.cu)
target_compile_options(device_tests PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:-g;-lineinfo>")
target_link_libraries(device_tests PRIVATE ranktest::emulated_cuda GTest::gmock GTest::gtest_main)
# Its libraries find the runtime in it.
set_target_properties(device_tests PROPERTIES ENABLE_EXPORTS ON)
target_link_options(device_tests PRIVATE LINKER:-u,cudaMemcpyToSymbol LINKER:-u,cudaLaunchKernel_ptsz)
compile_as_one(device_tests)
ranktest_discover_tests(device_tests)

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
