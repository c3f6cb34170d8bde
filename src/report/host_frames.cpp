#include "report/host_frames.h"

#include <algorithm>
#include <array>

namespace ridgeline {

std::string_view phase_of(Pass pass) {
  constexpr std::array<std::string_view, 3> kPassNames{"forward", "backward", "optimizer"};
  return kPassNames[static_cast<size_t>(pass)];
}

std::string_view phase_of(const Op& op, const Action& action) {
  if (action.kind == Action::Kind::kLoad || op.uploads()) return "input";
  return action.kind == Action::Kind::kOwnWork ? "other" : phase_of(op.pass);
}

std::vector<std::string> frames_around(const Op& op, const Action& action, bool trains,
                                       const Timeline& timeline) {
  std::vector<std::string> frames;
  // The job's own work comes before the op that holds it, and may be in other code.
  const bool is_in_op = action.kind != Action::Kind::kOwnWork;
  const Origin& origin = is_in_op ? *op.origin : *action.origin;
  for (const Module* module = origin.module; module != nullptr; module = module->parent)
    frames.push_back(module->type);
  for (uint32_t at = is_in_op ? op.host_event : kNone; at < timeline.host.size();
       at = timeline.host[at].parent) {
    const std::string_view name = timeline.name_of(at);
    if (timeline.host[at].kind == HostKind::kAnnotation && !name.starts_with("ProfilerStep"))
      frames.emplace_back(name);
  }
  if (trains) frames.emplace_back(phase_of(op, action));
  std::ranges::reverse(frames);
  frames.resize(std::min(frames.size(), kMaxFrames - 1));
  if (!origin.file.empty()) frames.push_back(origin.source());
  return frames;
}

}  // namespace ridgeline
