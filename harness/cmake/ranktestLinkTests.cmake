# ranktest_link_tests(<program> <library>...)
#
# Links libraries that hold tests: static, shared or object. Nothing calls a test by its name, so
# with target_link_libraries alone the linker leaves them out, and the program passes without them.
include_guard(GLOBAL)

function(ranktest_link_tests program)
  # In the cache, since CMake reads them at the end of the program's folder, which may be another.
  set(CMAKE_LINK_LIBRARY_USING_ranktest_keep
      "LINKER:--push-state,--whole-archive,--no-as-needed" "<LINK_ITEM>" "LINKER:--pop-state"
      CACHE INTERNAL "")
  set(CMAKE_LINK_LIBRARY_USING_ranktest_keep_SUPPORTED TRUE CACHE INTERNAL "")

  foreach(library IN LISTS ARGN)
    if(NOT TARGET ${library})
      message(FATAL_ERROR "ranktest_link_tests: there is no target '${library}'.")
    endif()
    target_link_libraries(${program} PRIVATE ${library})
    get_target_property(type ${library} TYPE)
    if(NOT type STREQUAL "OBJECT_LIBRARY")
      get_target_property(aliased ${library} ALIASED_TARGET)
      if(aliased)
        set(library ${aliased})
      endif()
      # Unlike $<LINK_LIBRARY>, this allows another library to link the same one in the plain way.
      set_property(TARGET ${program} PROPERTY LINK_LIBRARY_OVERRIDE_${library} ranktest_keep)
    endif()
  endforeach()
endfunction()
