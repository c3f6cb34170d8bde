# cmake -S examples/library -B build/example -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.22)
project(best_fix LANGUAGES CXX)

find_package(ridgeline REQUIRED)
add_executable(best_fix best_fix.cpp)
target_link_libraries(best_fix PRIVATE ridgeline::ridgeline)
