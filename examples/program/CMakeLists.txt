# The Makefile builds it, as a user would: once as it stands, and once with a shared runtime.
set(make ${with_system_compiler} make --silent "--file=${CMAKE_CURRENT_SOURCE_DIR}/Makefile"
    "VPATH=${CMAKE_CURRENT_SOURCE_DIR}" "NVCC=${RANKTEST_NVCC}" "MPICXX=${RANKTEST_OPEN_MPI}")
add_custom_command(OUTPUT rod rod_static DEPENDS rod.cu Makefile VERBATIM
  COMMAND ${make} PROGRAM=rod_static
  COMMAND env "NVCC_APPEND_FLAGS=-cudart shared" ${make})
add_custom_target(rod_example ALL DEPENDS rod rod_static)

ranktest_add_test(NAME rod WORLD_SIZES 2 4 COMMAND ./rod)
