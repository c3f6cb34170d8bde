find_package(GTest REQUIRED)
find_library(RAPIDCHECK_LIBRARY rapidcheck REQUIRED)
find_library(SIMDJSON_LIBRARY simdjson REQUIRED)

file(GLOB unit_sources CONFIGURE_DEPENDS unit/*.cpp)
add_executable(unit_tests ${unit_sources})
target_compile_definitions(unit_tests PRIVATE RIDGELINE_ROOT="${PROJECT_SOURCE_DIR}/")
set_target_properties(unit_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(unit_tests PRIVATE -O0) # they take longer to optimise than to run
target_link_libraries(unit_tests PRIVATE ridgeline_core probe_library ${ARCHIVES}
                      GTest::gtest_main ${RAPIDCHECK_LIBRARY} ${SIMDJSON_LIBRARY})

include(GoogleTest)
gtest_discover_tests(unit_tests DISCOVERY_TIMEOUT 60 PROPERTIES ENVIRONMENT "RC_PARAMS=seed=1")

add_executable(describe ${PROJECT_SOURCE_DIR}/scripts/describe.cpp)
target_compile_options(describe PRIVATE -O0)
target_link_libraries(describe PRIVATE ridgeline_core ${ARCHIVES})
