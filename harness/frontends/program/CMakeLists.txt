# ranktest-run, and what it loads into a program. The build folder has the layout of an installation.
set(to_home ../libexec/ranktest/program)
if(RANKTEST_INSTALL)
  file(RELATIVE_PATH to_home "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBEXECDIR}/ranktest/program")
endif()
# With an expression in it, a folder is the same for each configuration.
set(home "$<1:${PROJECT_BINARY_DIR}/bin/${to_home}>")
include_directories("${PROJECT_SOURCE_DIR}")

add_executable(ranktest_run command_line.cc main.cc program_cases.cc program_file.cc program_input.cc
  python_script.cc result_file.cc)
add_executable(ranktest::run ALIAS ranktest_run)
ranktest_compile_by_folder(ranktest_run)
set_target_properties(ranktest_run PROPERTIES OUTPUT_NAME ranktest-run EXPORT_NAME run
  RUNTIME_OUTPUT_DIRECTORY "$<1:${PROJECT_BINARY_DIR}/bin>")
target_link_libraries(ranktest_run PRIVATE ranktest_runner Boost::headers nlohmann_json::nlohmann_json)
set(first libranktest_program.so)
if(RANKTEST_WITH_TORCH AND NOT RANKTEST_GLOO_FOUND)
  set(first torch/${first})
endif()
target_compile_definitions(ranktest_run PRIVATE
  "RANKTEST_PROGRAM_HOME=\"${to_home}\"" "RANKTEST_FIRST_EMULATOR=\"${first}\"")

add_library(ranktest_preload OBJECT preload/entry.cc preload/libtorch.cc preload/program_rank.cc)
ranktest_compile_by_folder(ranktest_preload)
# Apart, since it defines functions of the C library.
set_source_files_properties(preload/entry.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_target_properties(ranktest_preload PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_link_libraries(ranktest_preload PUBLIC ranktest_emulator ranktest_mpi)
target_link_options(ranktest_preload INTERFACE LINKER:--wrap=__cxa_atexit)
target_compile_definitions(ranktest_preload PRIVATE "RANKTEST_TORCH_VERSION=\"${RANKTEST_TORCH_VERSION}\"")

function(_ranktest_add_loaded_library target file)
  add_library(${target} SHARED ${ARGN})
  cmake_path(GET file FILENAME name)
  cmake_path(GET file PARENT_PATH folder)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} PREFIX "" SUFFIX "" LINKER_LANGUAGE CXX
    LIBRARY_OUTPUT_DIRECTORY "${home}/${folder}" INSTALL_RPATH_USE_LINK_PATH ON)
  add_dependencies(ranktest_run ${target})
  if(RANKTEST_INSTALL)
    install(TARGETS ${target} DESTINATION "${CMAKE_INSTALL_LIBEXECDIR}/ranktest/program/${folder}")
  endif()
endfunction()

# The program may have an older standard library, or none. So the emulator has its own, and shows
# nothing of C++ but new and delete, of which a process must have one pair.
_ranktest_add_loaded_library(ranktest_program libranktest_program.so)
target_link_libraries(ranktest_program PRIVATE ranktest_preload)
file(CONFIGURE OUTPUT hidden.map CONTENT "{ global: _ZN3MPI3Win4FreeEv; _ZN3MPI4CommC2Ev; _ZN3MPI8Datatype4FreeEv;
  local: _Z[0-9A-Z]*; asio_*; __gcclibcxx*; __cxa_*; __gxx_*; __dynamic_cast; __once_proxy; __wrap_*; };\n")
include(CheckLinkerFlag)
check_linker_flag(CXX -static-libstdc++ RANKTEST_HAS_STATIC_LIBSTDCXX)
if(RANKTEST_HAS_STATIC_LIBSTDCXX)
  target_link_options(ranktest_program PRIVATE -static-libstdc++ "LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/hidden.map")
  # All their forms, or else some would be a sanitizer's.
  foreach(operator IN ITEMS _Znwm _Znam _ZdlPv _ZdaPv)
    foreach(more IN ITEMS "" RKSt9nothrow_t St11align_val_t St11align_val_tRKSt9nothrow_t)
      target_link_options(ranktest_program PRIVATE LINKER:-u,${operator}${more})
    endforeach()
  endforeach()
  target_link_options(ranktest_program PRIVATE
    LINKER:-u,_ZdlPvm,-u,_ZdaPvm,-u,_ZdlPvmSt11align_val_t,-u,_ZdaPvmSt11align_val_t)
endif()

if(RANKTEST_WITH_TORCH)
  _ranktest_add_loaded_library(ranktest_program_torch torch/libranktest_program.so)
  # By their files, since their targets would bring GoogleTest's front end.
  target_link_libraries(ranktest_program_torch PRIVATE "$<TARGET_FILE:ranktest_emulated_gpu>"
    "$<TARGET_FILE:ranktest_c10d>" ranktest_preload ranktest::libtorch_cpu)
  add_dependencies(ranktest_program_torch ranktest_emulated_gpu ranktest_c10d)
  target_link_options(ranktest_program_torch PRIVATE
    LINKER:-u,RanktestLoadTorch,-u,RanktestLoadEmulatedGpu,-u,RanktestShowTensor)
endif()

# Each has the name and the version of symbols that a program asks for. It needs the emulator, which
# is therefore set up before any library that needs the stand-in.
add_library(ranktest_stand_in OBJECT preload/stand_in.cc)
set_target_properties(ranktest_stand_in PROPERTIES POSITION_INDEPENDENT_CODE ON)
foreach(name IN ITEMS libcuda.so.1 libcudart.so.12 libcudart.so.13 libnccl.so.2 libcublas.so.12 libcublas.so.13
        libcublasLt.so.12 libcublasLt.so.13 libcurand.so.10 libcudnn.so.9 libnvidia-ml.so.1 libnvToolsExt.so.1
        libmpi.so.40 libmpi_cxx.so.40 libmpi.so.12 libmpich.so.12
        libmpicxx.so.12 libmpichcxx.so.12 libtorch_cuda.so libc10_cuda.so)
  string(MAKE_C_IDENTIFIER "ranktest_${name}" target)
  _ranktest_add_loaded_library(${target} stand_ins/${name} $<TARGET_OBJECTS:ranktest_stand_in>)
  string(REPLACE "-" "_" version ${name})
  file(CONFIGURE OUTPUT ${name}.map CONTENT "${version} { };\n")
  target_link_options(${target} PRIVATE -nostdlib "LINKER:--no-as-needed,--version-script=${CMAKE_CURRENT_BINARY_DIR}/${name}.map")
  target_link_libraries(${target} PRIVATE ranktest_program)
  set_target_properties(${target} PROPERTIES SKIP_BUILD_RPATH ON INSTALL_RPATH_USE_LINK_PATH OFF LINK_DEPENDS_NO_SHARED ON)
endforeach()

if(RANKTEST_INSTALL)
  set_target_properties(ranktest_run PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS ranktest_run EXPORT ranktestTargets)
endif()
