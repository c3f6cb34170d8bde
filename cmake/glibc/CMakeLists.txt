# Lets what a current compiler links run on glibc 2.28. The linker meets this folder's libc.so and
# libm.so before the system's. They are scripts that offer, ahead of the real library:
#
# - stubs, which name the old version and the old library of what has since moved into libc;
# - shims, which give what 2.28 lacks in terms of what it has.
#
# They come last on any link line, so they also serve libstdc++.a, libgcc_eh.a and nvcc's runtime.
set(oldest 2.28)

function(system_library variable name)
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=${name} OUTPUT_VARIABLE path
                  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(${variable} ${path} PARENT_SCOPE)
endfunction()

system_library(libc libc.so.6)
execute_process(COMMAND ${CMAKE_NM} --dynamic --defined-only ${libc} OUTPUT_VARIABLE symbols)
# Before 2.34 those libraries were still real, and a stub would hide them.
if(NOT symbols MATCHES "pthread_create@@GLIBC_2.34" OR NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|aarch64")
  return()
endif()

# add_stub(SONAME PATTERN) has each matching function of libc whose usual version is too new.
function(add_stub soname pattern)
  string(REGEX MATCHALL " (${pattern})@GLIBC_[0-9.]+" superseded "${symbols}")
  list(SORT superseded COMPARE NATURAL ORDER DESCENDING)
  foreach(symbol IN LISTS superseded)
    string(REGEX MATCH " (.+)@GLIBC_(.+)" _ ${symbol})
    set(name ${CMAKE_MATCH_1})
    set(version ${CMAKE_MATCH_2})
    string(REGEX MATCH " ${name}@@GLIBC_([0-9.]+)" _ "${symbols}")
    if(CMAKE_MATCH_1 VERSION_GREATER oldest AND version VERSION_LESS_EQUAL oldest AND NOT name IN_LIST names)
      list(APPEND names ${name})
      list(APPEND versions ${version})
      string(APPEND in_${version} " ${name};")
      string(APPEND source "extern \"C\" void ${name}() {}\n")
    endif()
  endforeach()
  list(REMOVE_DUPLICATES versions)
  foreach(version IN LISTS versions)
    string(APPEND script "GLIBC_${version} {${in_${version}} };\n")
  endforeach()

  string(MAKE_C_IDENTIFIER stub_${soname} stub)
  file(CONFIGURE OUTPUT ${stub}.cpp CONTENT "${source}")
  file(CONFIGURE OUTPUT ${stub}.map CONTENT "${script}")
  add_library(${stub} MODULE ${CMAKE_CURRENT_BINARY_DIR}/${stub}.cpp)
  target_link_options(${stub} PRIVATE -nostdlib
                      LINKER:-soname,${soname},--version-script,${CMAKE_CURRENT_BINARY_DIR}/${stub}.map)
  set(stubs ${stubs} $<TARGET_FILE:${stub}> PARENT_SCOPE)
  add_dependencies(old_glibc ${stub})
endfunction()

add_stub(libpthread.so.0 "(__)?pthread_[a-z_]+|sem_[a-z]+")
add_stub(libdl.so.2 "dl[a-z0-9]+")
add_stub(librt.so.1 "(shm|timer)_[a-z]+")

# A file is linked only where it is needed, so a preloaded library may have a `stat` of its own.
add_library(glibc_shims STATIC math.cpp numbers.cpp runtime.cpp start.cpp stat.cpp)
target_compile_options(glibc_shims PRIVATE -fno-builtin -fno-exceptions)
add_dependencies(old_glibc glibc_shims)

set(shims $<TARGET_FILE:glibc_shims>)
list(JOIN stubs "\" \"" quoted_stubs)
system_library(libc libc.so)
system_library(libm libm.so)
file(GENERATE OUTPUT libc.so CONTENT "INPUT(\"${shims}\" AS_NEEDED(\"${quoted_stubs}\") \"${libc}\")\n")
file(GENERATE OUTPUT libm.so CONTENT "INPUT(\"${shims}\" \"${libm}\")\n")
target_link_options(old_glibc INTERFACE -L${CMAKE_CURRENT_BINARY_DIR})
set_property(TARGET old_glibc PROPERTY INTERFACE_LINK_DEPENDS ${shims} ${stubs})
