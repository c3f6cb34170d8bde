#pragma once

#include <deque>
#include <map>
#include <set>
#include <span>
#include <unordered_map>

#include "decode/timeline/timeline.h"
#include "job/ops/origin.h"

namespace ridgeline {

/// The places in the user's code that a trace's events come from. Each is kept once, for as long as
/// this lasts.
class Origins {
 public:
  explicit Origins(const Timeline& timeline) : timeline_(timeline) {}

  /// An op of the backward pass comes from where its forward op did.
  const Origin& of(uint32_t host_event) const;
  /// The code that fills a stretch of the host's time.
  const Origin& filling(Span span) const;
  /// The user's innermost line that most of these samples lie under. Given the frames of the usual
  /// step, it is the line where the samples leave those.
  const Origin& hottest(const StackSamples& samples, std::span<const SampledStack* const> stacks,
                        const std::set<uint32_t>& loop = {}) const;
  const Origin& keep(const Origin& origin) const { return kept_.emplace_back(origin); }

 private:
  const Origin& at_frame(uint32_t frame) const;
  const Module* module_of(uint32_t frame) const;
  uint32_t forward_op_of(uint32_t host_event) const;

  const Timeline& timeline_;
  mutable std::map<std::pair<const Module*, StringId>, Origin> by_frame_;
  mutable std::map<std::pair<const Module*, StringId>, const Module*> module_by_frame_;
  mutable std::set<std::pair<const Module*, StringId>> instances_;
  mutable std::map<std::pair<std::string, std::string>, Module> modules_;  // by path and type
  mutable std::unordered_map<uint32_t, uint32_t> forward_ops_;             // by sequence number
  mutable std::deque<Origin> kept_;
};

}  // namespace ridgeline
