# The libraries that the CLI carries, and unpacks when they are needed.

# The collector shares a process with the job, so it brings its own C++ runtime and hides it.
file(GLOB collector_sources CONFIGURE_DEPENDS collector/*.cpp)
add_library(ridgeline_collector MODULE ${collector_sources})
target_link_libraries(ridgeline_collector PRIVATE ridgeline_core)
set_target_properties(ridgeline_collector PROPERTIES CXX_VISIBILITY_PRESET hidden)
target_link_options(ridgeline_collector PRIVATE -s -static-libstdc++ -static-libgcc
                    LINKER:--gc-sections,--exclude-libs,ALL)
embed(collector_library ${CMAKE_CURRENT_BINARY_DIR} libridgeline_collector.so DEPENDS ridgeline_collector)

# The recipes can be read without nvcc or a GPU.
set(recipes_root ${CMAKE_CURRENT_SOURCE_DIR}/recipes)
file(GLOB recipe_files CONFIGURE_DEPENDS RELATIVE ${recipes_root} recipes/*.cu recipes/*.cuh)
list(REMOVE_ITEM recipe_files recipes.cu)
embed(recipe_sources ${recipes_root} ${recipe_files})

find_program(NVCC nvcc PATHS /usr/local/cuda/bin)
if(RIDGELINE_PROBE AND NVCC)
  # This fails if nvcc is too old for Hopper, or if the host's compiler is too new for nvcc.
  execute_process(COMMAND ${NVCC} -arch=sm_90a -E -x cu /dev/null OUTPUT_QUIET RESULT_VARIABLE nvcc_status)
endif()
if(NOT nvcc_status EQUAL 0)
  set(needs "`ridgeline probe` and `recipes`, which need nvcc 12 or later and a g++ that it accepts")
  if(RIDGELINE_PROBE STREQUAL REQUIRED)
    message(FATAL_ERROR "Cannot build ${needs}")
  endif()
  message(STATUS "Building without ${needs}")
  embed(probe_library ${CMAKE_CURRENT_BINARY_DIR})
  embed(recipes_library ${CMAKE_CURRENT_BINARY_DIR})
  return()
endif()

set(nvcc_library ${NVCC} -std=c++17 -O3 --shared --expt-relaxed-constexpr -I${CMAKE_CURRENT_SOURCE_DIR}
                 -Xcompiler=-fPIC,-fvisibility=hidden,-static-libstdc++,-static-libgcc
                 -Xlinker=-s,--exclude-libs,ALL)

# Machine code for Ampere to Hopper, and PTX that the driver compiles for earlier and later GPUs.
file(GLOB probe_sources CONFIGURE_DEPENDS probe/*.cu)
file(GLOB probe_headers CONFIGURE_DEPENDS probe/*.cuh probe/*.h)
add_custom_command(
  OUTPUT libridgeline_probe.so
  COMMAND ${nvcc_library}
          -gencode=arch=compute_75,code=compute_75 -gencode=arch=compute_80,code=sm_80
          -gencode=arch=compute_89,code=[sm_89,compute_89] -gencode=arch=compute_90a,code=sm_90a
          ${probe_sources} -o libridgeline_probe.so
  DEPENDS ${probe_sources} ${probe_headers}
  COMMAND_EXPAND_LISTS VERBATIM)
add_custom_target(ridgeline_probe DEPENDS libridgeline_probe.so)
embed(probe_library ${CMAKE_CURRENT_BINARY_DIR} libridgeline_probe.so DEPENDS ridgeline_probe)

# Machine code for Hopper, and PTX that the driver compiles for other GPUs from Ampere on.
list(TRANSFORM recipe_files PREPEND ${recipes_root}/)
add_custom_command(
  OUTPUT libridgeline_recipes.so
  COMMAND ${nvcc_library} --extended-lambda
          -gencode=arch=compute_80,code=compute_80 -gencode=arch=compute_90a,code=sm_90a
          ${recipes_root}/recipes.cu -o libridgeline_recipes.so
  DEPENDS recipes/recipes.cu recipes/recipes.h ${recipe_files} ${probe_headers}
  COMMAND_EXPAND_LISTS VERBATIM)
add_custom_target(ridgeline_recipes DEPENDS libridgeline_recipes.so)
embed(recipes_library ${CMAKE_CURRENT_BINARY_DIR} libridgeline_recipes.so DEPENDS ridgeline_recipes)
