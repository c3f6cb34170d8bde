find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
find_package(ZLIB REQUIRED)
find_package(SQLite3 REQUIRED)
find_library(ZSTD_LIBRARY zstd REQUIRED)

# Debian's archives of these cannot go into a shared object.
nanobind_add_module(_core NB_SUPPRESS_WARNINGS bindings.cpp)
target_compile_options(nanobind-static PRIVATE -w)
target_compile_definitions(_core PRIVATE RIDGELINE_VERSION="${PROJECT_VERSION}")
target_link_libraries(_core PRIVATE ridgeline_core ZLIB::ZLIB SQLite::SQLite3 ${ZSTD_LIBRARY})
install(TARGETS _core DESTINATION ridgeline)
install(TARGETS ridgeline DESTINATION ${SKBUILD_SCRIPTS_DIR})
