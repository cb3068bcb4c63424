# Eigen multiplies cuBLAS's matrices. It is header-only, so only ranktest's own build needs it.
# A compiler with a sysroot of its own does not look in /usr.
find_path(RANKTEST_EIGEN_HEADERS Eigen/Core PATH_SUFFIXES eigen3 PATHS /usr/local/include /usr/include
          NO_CMAKE_FIND_ROOT_PATH)
# These must be fast and round as written, whatever the build's flags.
set(arithmetic -O2 -fno-fast-math -ffp-contract=off $<$<CXX_COMPILER_ID:GNU>:-fvect-cost-model=unlimited>)
set_source_files_properties(libraries/cublas/arithmetic.cc libraries/cublas/dense_product.cc PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS "${arithmetic}")
if(RANKTEST_EIGEN_HEADERS)
  set_source_files_properties(libraries/cublas/dense_product.cc PROPERTIES COMPILE_DEFINITIONS RANKTEST_WITH_EIGEN
    COMPILE_OPTIONS "${arithmetic};-fno-sanitize=all;-isystem${RANKTEST_EIGEN_HEADERS}")
else()
  message(STATUS "ranktest: cuBLAS is not emulated, since there is no Eigen. On Debian, run: apt-get install libeigen3-dev")
endif()
