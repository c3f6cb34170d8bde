# What the tests in cli/ run as jobs. They need no test library, so scripts/matrix can build them too.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
include_directories(${PROJECT_SOURCE_DIR}/src)
link_libraries(Threads::Threads ${CMAKE_DL_LIBS})

# Stand-ins for NVIDIA's libraries, under their real names.
add_library(cupti SHARED cupti.cpp)
add_library(nvidia-ml SHARED nvml.cpp)
set_target_properties(cupti PROPERTIES SOVERSION 13)
set_target_properties(nvidia-ml PROPERTIES SOVERSION 1)
add_executable(cuda_job cuda_job.cpp)
target_link_libraries(cuda_job PRIVATE cupti)

foreach(program raw_calls static_calls)
  add_executable(${program} raw_calls.cpp)
  target_compile_options(${program} PRIVATE -fno-sanitize=all)
  target_link_options(${program} PRIVATE -fno-sanitize=all)
endforeach()
target_link_options(static_calls PRIVATE -static)

add_custom_target(fakes ALL DEPENDS cuda_job nvidia-ml raw_calls static_calls)
