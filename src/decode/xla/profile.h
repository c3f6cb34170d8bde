#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "decode/timeline_builder.h"

namespace ridgeline::xla {

/// An event of the profiler that JAX and TensorFlow share, from either of its files.
struct Event {
  std::string_view name;
  Span span;
  uint32_t correlation = kNone;
  std::optional<int64_t> step;
  std::string details;  // of a kernel, a copy or a memset: "regs:19 grid:8192,1,1 ..."
  bool is_copy = false;
  bool is_memset = false;
  std::string scope;  // "jit(step)/encoder/layer_3/dot_general"

  /// Takes one of the event's statistics, as text.
  void note(std::string_view key, std::string_view value);
};

/// The number in a plane's name, such as "/device:GPU:3"; nothing for any other plane.
std::optional<int64_t> gpu_of_plane(std::string_view name);

/// Makes a timeline of such events.
class Profile {
 public:
  explicit Profile(const ReadSettings& settings) : builder_(settings) {}

  void add(std::string_view plane, int64_t line, std::string_view line_name, const Event& event);
  Timeline& timeline() { return builder_.timeline; }
  /// Throws `Error` if no GPU ran anything.
  Timeline finish() &&;

 private:
  void add_gpu(int64_t device, int64_t stream, const Event& event);
  void add_host(int64_t thread, const Event& event);
  void add_scopes();

  TimelineBuilder builder_;
  std::unordered_map<uint32_t, std::string> scopes_;  // by correlation
  bool has_tpu_ = false;
};

}  // namespace ridgeline::xla
