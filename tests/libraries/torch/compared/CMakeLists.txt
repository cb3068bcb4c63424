# The two programs of ci/compare-gpus: the same cases for real GPUs and for emulated ones.
file(GLOB sources CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/examples/training/*.cc"
     "${PROJECT_SOURCE_DIR}/examples/nccl/*_test.cc" "${PROJECT_SOURCE_DIR}/examples/gallery/*_bugs.cc")
list(APPEND sources ../nccl_table_test.cc ../device/libtorch_rules_test.cc ../../cuda/manual_test.cc
     ../../nccl/protocol_test.cc "${PROJECT_SOURCE_DIR}/examples/overlap_demo.cc"
     "${PROJECT_SOURCE_DIR}/examples/kernel_demo.cc" ../../cuda/device/device_test.cc ../../cuda/device/kernels.cu)
foreach(program IN ITEMS on_real_gpus on_emulated_gpus)
  add_executable(${program} EXCLUDE_FROM_ALL ${sources})
  target_include_directories(${program} PRIVATE "${PROJECT_SOURCE_DIR}")
  set_target_properties(${program} PROPERTIES CUDA_RUNTIME_LIBRARY None)
endforeach()

find_package(CUDAToolkit REQUIRED)
find_library(RANKTEST_NCCL_LIBRARY NAMES libnccl.so.2 REQUIRED
             PATHS "${RANKTEST_NCCL_INCLUDE_DIR}/../lib" "${RANKTEST_NCCL_INCLUDE_DIR}/../lib/${CMAKE_LIBRARY_ARCHITECTURE}"
             NO_DEFAULT_PATH)
target_link_libraries(on_real_gpus PRIVATE
  kernels ranktest::ranktest "${RANKTEST_NCCL_LIBRARY}" CUDA::cudart GTest::gtest_main)
target_link_libraries(on_emulated_gpus PRIVATE kernels ranktest::emulated_gpu GTest::gtest_main)
target_compile_definitions(on_emulated_gpus PRIVATE ON_EMULATED_GPUS)
ranktest_precompile(on_real_gpus on_emulated_gpus)
