#pragma once

#include <span>
#include <string_view>

/// Files that the build compiles in, so that the binary stands alone.
namespace ridgeline::embedded {

struct File {
  std::string_view path;
  std::string_view text;
};

std::span<const File> gpu_descriptions();
std::span<const File> model_configs();
std::span<const File> python_hooks();
std::span<const File> page_sources();
std::span<const File> collector_library();
std::span<const File> preloaded_libraries();
/// These two are empty in a build that had no nvcc.
std::span<const File> probe_library();
std::span<const File> recipes_library();
std::span<const File> recipe_sources();

}  // namespace ridgeline::embedded
