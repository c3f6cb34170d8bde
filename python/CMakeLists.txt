# The library behind ridgeline/_core.py. It knows nothing of Python, so one wheel serves every Python.
add_library(ridgeline_python MODULE bindings.cpp)
target_compile_definitions(ridgeline_python PRIVATE RIDGELINE_VERSION="${PROJECT_VERSION}")
target_link_libraries(ridgeline_python PRIVATE ridgeline_core ${ARCHIVES})
# Like the command, it needs only glibc. It shares a process with other C++ runtimes and other
# copies of zlib, so it hides all but its one function.
file(CONFIGURE OUTPUT exports.map CONTENT "{ global: ridgeline_call; local: *; };\n")
target_link_options(ridgeline_python PRIVATE -static-libstdc++ -static-libgcc
                    LINKER:--gc-sections,--exclude-libs,ALL,--version-script,${CMAKE_CURRENT_BINARY_DIR}/exports.map)
install(TARGETS ridgeline_python DESTINATION ridgeline)
install(TARGETS ridgeline DESTINATION ${SKBUILD_SCRIPTS_DIR})
