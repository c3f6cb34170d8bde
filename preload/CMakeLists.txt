# The libraries that isolation preloads into every process of a job. They need only glibc.
function(add_preloaded name)
  add_library(${name} MODULE ${ARGN})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  set_target_properties(${name} PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON
                                           UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  # Always optimised, since dlopen's stand-in must end in a jump.
  target_compile_options(${name} PRIVATE -O2 -fno-sanitize=all -fno-exceptions -fno-threadsafe-statics
                         -U_GLIBCXX_ASSERTIONS)
  # Or the headers of glibc 2.32 and older would define `stat` too, inline.
  target_compile_definitions(${name} PRIVATE __NO_INLINE__)
  target_link_options(${name} PRIVATE -s -fno-sanitize=all -static-libstdc++ -static-libgcc
                      LINKER:--gc-sections,--as-needed,--exclude-libs,ALL,-z,now)
  target_link_libraries(${name} PRIVATE ${CMAKE_DL_LIBS})
endfunction()

set(in_both copy.cpp libc_exec.cpp libc_shared_memory.cpp library.cpp refusal.cpp)
add_preloaded(ridgeline_layer ${in_both} layer.cpp listing.cpp operations.cpp place.cpp
              libc_files.cpp libc_folders.cpp libc_programs.cpp
              libc_sockets.cpp libc_styles.cpp system_calls.cpp)
add_preloaded(ridgeline_overlay ${in_both} overlay.cpp)
embed(preloaded_libraries ${CMAKE_CURRENT_BINARY_DIR} libridgeline_layer.so libridgeline_overlay.so
      DEPENDS ridgeline_layer)
add_custom_command(OUTPUT preloaded_libraries.cpp APPEND DEPENDS ridgeline_overlay)
