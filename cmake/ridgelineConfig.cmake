# Lets another project write find_package(ridgeline), and link ridgeline::ridgeline.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
find_dependency(ZLIB)
find_dependency(SQLite3)
include(${CMAKE_CURRENT_LIST_DIR}/ridgelineTargets.cmake)
