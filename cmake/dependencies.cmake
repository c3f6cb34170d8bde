# Finds the compiler and the libraries. If any are missing, it stops and says how to install them.
function(stop problem packages)
  message(FATAL_ERROR "${problem} On Debian or Ubuntu, run:\n  sudo apt-get install -y ${packages}\n"
                      "With no root, build in the conda environment of environment.yml, or install a wheel.")
endfunction()

if(NOT CMAKE_CXX_COMPILER)
  string(REGEX MATCH "[^ ]+" wanted "$ENV{CXX}") # which pip's build sets, to the one that Python names
  if(NOT wanted)
    set(wanted c++ g++ clang++)
  endif()
  find_program(compiler NAMES ${wanted} NO_CACHE NO_CMAKE_SYSTEM_PATH)
  if(NOT compiler)
    list(JOIN wanted " or " wanted)
    stop("There is no C++ compiler named ${wanted}."
         "g++ zlib1g-dev libzstd-dev libsqlite3-dev libfmt-dev libcli11-dev libtoml11-dev")
  endif()
endif()
enable_language(CXX)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 11)
  stop("This needs g++ 11 or later, which CXX can name, and found ${CMAKE_CXX_COMPILER_VERSION}." g++-11)
endif()

find_package(Threads REQUIRED)
set(missing "")

# Where the compiler looks comes first, so that one from conda takes its own libraries.
function(require_header header package)
  string(MAKE_C_IDENTIFIER "${header}_DIR" variable)
  find_path(${variable} ${header} HINTS ${CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES})
  if(${variable})
    include_directories(SYSTEM ${${variable}})
  else()
    set(missing ${missing} ${package} PARENT_SCOPE)
  endif()
endfunction()

require_header(fmt/core.h libfmt-dev)
require_header(CLI/CLI.hpp libcli11-dev)
require_header(toml.hpp libtoml11-dev)
require_header(sqlite3.h libsqlite3-dev)
require_header(zlib.h zlib1g-dev)
require_header(zstd.h libzstd-dev)
if(RIDGELINE_TESTS)
  require_header(gtest/gtest.h libgtest-dev)
  require_header(rapidcheck.h librapidcheck-dev)
  require_header(simdjson.h libsimdjson-dev)
endif()
if(missing)
  list(JOIN missing " " packages)
  stop("Libraries are missing." "${packages}")
endif()

if(EXISTS ${fmt_core_h_DIR}/fmt/base.h) # from release 11, where fmt/core.h is no longer enough
  add_compile_definitions(FMT_HEADER_ONLY= FMT_DEPRECATED_HEAVY_CORE)
endif()

# Archives where there are any, so that the binary needs only glibc.
set(ARCHIVES "")
foreach(name z zstd sqlite3)
  find_library(${name}_ARCHIVE NAMES lib${name}.a ${name} NAMES_PER_DIR REQUIRED
               HINTS ${CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES})
  list(APPEND ARCHIVES ${${name}_ARCHIVE})
endforeach()
