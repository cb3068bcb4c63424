# Gloo's own library, for ranktest::emulated_cuda. It sets RANKTEST_GLOO_FOUND.
option(RANKTEST_WITH_GLOO "Use Gloo's own library, if it is there" ON)
# A compiler with a sysroot of its own does not look in /usr. Only a shared library will do.
find_library(RANKTEST_GLOO_LIBRARY NAMES libgloo.so PATHS /usr/local/lib /usr/lib NO_CMAKE_FIND_ROOT_PATH)
cmake_path(GET RANKTEST_GLOO_LIBRARY PARENT_PATH gloo_folder)
find_path(RANKTEST_OWN_GLOO_HEADERS gloo/transport/tcp/attr.h
          PATHS "${gloo_folder}/../include" "${gloo_folder}/../../include" NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH)

# Apart, so that the rest of its folder compiles the same with Gloo and without.
set_source_files_properties(emulator/collectives/gloo_wire.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set(RANKTEST_GLOO_FOUND OFF)
if(RANKTEST_WITH_GLOO AND RANKTEST_GLOO_LIBRARY AND RANKTEST_OWN_GLOO_HEADERS)
  set(RANKTEST_GLOO_FOUND ON)
  # Its folder may be /usr/include, of which such a compiler must see nothing else.
  set(gloo_headers "${CMAKE_CURRENT_BINARY_DIR}/gloo_headers")
  file(MAKE_DIRECTORY "${gloo_headers}")
  file(CREATE_LINK "${RANKTEST_OWN_GLOO_HEADERS}/gloo" "${gloo_headers}/gloo" SYMBOLIC)
  file(REAL_PATH "${RANKTEST_GLOO_LIBRARY}" gloo_library)
  # The library is loaded late, so UBSan cannot link its types.
  set_source_files_properties(emulator/collectives/gloo_wire.cc PROPERTIES
    COMPILE_DEFINITIONS "RANKTEST_GLOO_LIBRARY=\"${gloo_library}\""
    COMPILE_OPTIONS "-isystem${gloo_headers};-fno-sanitize=vptr")
elseif(RANKTEST_WITH_TORCH)
  message(STATUS "ranktest: ranktest::emulated_cuda takes libtorch's Gloo. It starts faster with Gloo's own "
                 "library. On Debian, run: apt-get install libgloo-dev")
else()
  message(STATUS "ranktest: ranktest::emulated_cuda works on one rank only, since there is no Gloo. "
                 "On Debian, run: apt-get install libgloo-dev")
endif()
