#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace ridgeline {

/// One of a model's modules or, where a layer is repeated, all that stand in its place.
struct Module {
  std::string path;  // "GPT.blocks.*.attention"
  std::string type;
  const Module* parent = nullptr;
  uint32_t instances = 0;
  std::string_view caller;  // the frame that first called it
};

/// Where in the user's code an op comes from. What was not recorded is empty.
struct Origin {
  const Module* module = nullptr;
  std::string_view file;
  uint32_t line = 0;
  std::string_view function;
  const Origin* callee = nullptr;  // of host work: where much of that line's time goes

  /// "train.py(7): main", as the profiler names a frame.
  std::string source() const;
  /// The same, with its callee or its module.
  std::string describe() const;
};
inline constexpr Origin kUnknownOrigin;

/// Reads such a name. The result refers to it.
Origin origin_of_frame(std::string_view name);

}  // namespace ridgeline
