find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

# A domain of its own, since its C++ runtime is not that of other modules.
nanobind_add_module(_core NB_DOMAIN ridgeline NB_SUPPRESS_WARNINGS bindings.cpp)
target_compile_options(nanobind-static PRIVATE -w)
target_compile_definitions(_core PRIVATE RIDGELINE_VERSION="${PROJECT_VERSION}")
target_link_libraries(_core PRIVATE ridgeline_core ${ARCHIVES})
# Like the command, it needs only glibc. Debian's archives can go into it because they are hidden.
target_link_options(_core PRIVATE -static-libstdc++ -static-libgcc LINKER:--gc-sections,--exclude-libs,ALL)
install(TARGETS _core DESTINATION ridgeline)
install(TARGETS ridgeline DESTINATION ${SKBUILD_SCRIPTS_DIR})
