# The two libraries that the CLI carries, and unpacks when they are needed.

# The collector shares a process with the job, so it brings its own C++ runtime and hides it.
file(GLOB collector_sources CONFIGURE_DEPENDS collector/*.cpp)
add_library(ridgeline_collector MODULE ${collector_sources})
target_link_libraries(ridgeline_collector PRIVATE ridgeline_core)
set_target_properties(ridgeline_collector PROPERTIES CXX_VISIBILITY_PRESET hidden)
target_link_options(ridgeline_collector PRIVATE -s -static-libstdc++ -static-libgcc
                    LINKER:--gc-sections,--exclude-libs,ALL)
embed(collector_library ${CMAKE_CURRENT_BINARY_DIR} libridgeline_collector.so DEPENDS ridgeline_collector)

find_program(NVCC nvcc PATHS /usr/local/cuda/bin)
if(NVCC)
  execute_process(COMMAND ${NVCC} --list-gpu-arch OUTPUT_VARIABLE known_architectures)
endif()
if(NOT RIDGELINE_PROBE OR NOT known_architectures MATCHES compute_90)
  message(STATUS "Building without `ridgeline probe`, which needs nvcc 12 or later")
  embed(probe_library ${CMAKE_CURRENT_BINARY_DIR})
  return()
endif()

# Machine code for Ampere to Hopper, and PTX that the driver compiles for earlier and later GPUs.
file(GLOB probe_sources CONFIGURE_DEPENDS probe/*.cu)
file(GLOB probe_headers CONFIGURE_DEPENDS probe/*.cuh probe/*.h)
add_custom_command(
  OUTPUT libridgeline_probe.so
  COMMAND ${NVCC} -std=c++17 -O3 --shared --expt-relaxed-constexpr -I${CMAKE_CURRENT_SOURCE_DIR}
          -gencode=arch=compute_75,code=compute_75 -gencode=arch=compute_80,code=sm_80
          -gencode=arch=compute_89,code=[sm_89,compute_89] -gencode=arch=compute_90a,code=sm_90a
          -Xcompiler=-fPIC,-fvisibility=hidden,-static-libstdc++,-static-libgcc
          -Xlinker=-s,--exclude-libs,ALL ${probe_sources} -o libridgeline_probe.so
  DEPENDS ${probe_sources} ${probe_headers}
  VERBATIM)
add_custom_target(ridgeline_probe DEPENDS libridgeline_probe.so)
embed(probe_library ${CMAKE_CURRENT_BINARY_DIR} libridgeline_probe.so DEPENDS ridgeline_probe)
