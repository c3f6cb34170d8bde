#pragma once

#include <span>
#include <string_view>

/// Files of the source tree that the build compiles in, so that the binary stands alone.
namespace ridgeline::embedded {

struct File {
  std::string_view path;
  std::string_view text;
};

std::span<const File> gpu_descriptions();

}  // namespace ridgeline::embedded
