# The programs of ci/compare-gpus: the same cases for real GPUs and for emulated ones.
set(examples "${PROJECT_SOURCE_DIR}/examples")
file(GLOB sources CONFIGURE_DEPENDS "${examples}/training/*.cc" "${examples}/nccl/*_test.cc"
     "${examples}/gallery/*_bugs.cc" ../../nccl/*_test.cc ../../curand/*_test.cc)
list(APPEND sources "${examples}/overlap_demo.cc" "${examples}/kernel_demo.cc" ../nccl_table_test.cc
     ../../cublas/products_test.cc ../../cuda/device/kernels.cu)
foreach(name IN ITEMS groups kernels libtorch_rules queues streams)
  list(APPEND sources ../device/${name}_test.cc)
endforeach()
foreach(name IN ITEMS graph kernel manual pools queue runtime device/device device/tensor_cores)
  list(APPEND sources ../../cuda/${name}_test.cc)
endforeach()

find_package(CUDAToolkit REQUIRED)
foreach(program IN ITEMS on_real_gpus on_emulated_gpus)
  add_executable(${program} EXCLUDE_FROM_ALL ${sources})
  set_target_properties(${program} PROPERTIES CUDA_RUNTIME_LIBRARY None)
  target_link_libraries(${program} PRIVATE kernels tensor_cores GTest::gtest_main)
  target_compile_definitions(${program} PRIVATE
    "$<$<COMPILE_LANGUAGE:CXX>:LIBRARIES=\"lines\",\"debug\";LIBRARY_DIR=\"$<TARGET_FILE_DIR:lines>\">")
  add_dependencies(${program} lines debug)
  use_toolkit_headers(${program})
endforeach()

find_library(RANKTEST_NCCL_LIBRARY NAMES libnccl.so.2 REQUIRED
             PATHS "${RANKTEST_NCCL_INCLUDE_DIR}/../lib" "${RANKTEST_NCCL_INCLUDE_DIR}/../lib/${CMAKE_LIBRARY_ARCHITECTURE}"
             NO_DEFAULT_PATH)
target_sources(on_real_gpus PRIVATE add_kernel.cu)
target_link_libraries(on_real_gpus PRIVATE
  ranktest::ranktest "${RANKTEST_NCCL_LIBRARY}" CUDA::cudart CUDA::cublas CUDA::cublasLt CUDA::curand)
target_compile_definitions(on_real_gpus PRIVATE ON_REAL_GPUS)
target_link_libraries(on_emulated_gpus PRIVATE ranktest::emulated_gpu)
target_compile_definitions(on_emulated_gpus PRIVATE ON_EMULATED_GPUS)
ranktest_precompile(on_real_gpus on_emulated_gpus)
