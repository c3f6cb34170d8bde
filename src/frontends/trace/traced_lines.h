#pragma once

#include <map>
#include <optional>
#include <string_view>
#include <utility>

#include "frontends/trace/workload.h"
#include "job/program/program.h"

namespace ridgeline {

using Line = std::pair<std::string_view, uint32_t>;

/// What both an op and a sampled stack can be told to belong to.
struct Stretch {
  enum class Part : uint8_t { kLoop, kModel, kBackward };

  Line line;  // the innermost that is outside every model
  Part part = Part::kLoop;

  bool operator<(const Stretch& other) const {
    return std::pair(line, part) < std::pair(other.line, other.part);
  }
};

/// The lines that the profiled steps ran, and what they did.
class TracedLines {
 public:
  TracedLines(const Workload& workload, const Step& step);

  /// The stack's outermost line that ran and never touched the GPU, if it has one.
  std::optional<Line> quiet_line(const SampledStack& stack, const StackSamples& samples) const;
  bool is_quiet(Line line) const { return uses_.contains(line) && !uses_.at(line).calls_gpu; }
  /// When it first ran in the step.
  int64_t first_ns(Line line) const { return uses_.at(line).first_ns.value_or(INT64_MAX); }

  std::optional<Stretch> stretch_of(const Op& op) const;
  std::optional<Stretch> stretch_of(const SampledStack& stack, const StackSamples& samples) const;
  bool is_in_model(const SampledStack& stack, const StackSamples& samples) const;

 private:
  struct Use {
    bool calls_gpu = false;
    bool calls_module = false;
    bool is_in_module = false;
    std::optional<int64_t> first_ns;
  };

  Line line_of(uint32_t frame) const;
  uint32_t outermost_module(uint32_t frame) const;

  const Timeline& timeline_;
  const Thread& thread_;
  std::map<Line, Use> uses_;
};

}  // namespace ridgeline
