#include "report/host_frames.h"

#include <algorithm>
#include <array>

namespace ridgeline {

std::vector<std::string> frames_around(const Op& op, bool trains, const Timeline& timeline) {
  constexpr std::array kPassNames{"forward", "backward", "optimizer"};
  std::vector<std::string> frames;
  for (const Module* module = op.origin->module; module != nullptr; module = module->parent)
    frames.push_back(module->type);
  for (uint32_t at = op.host_event; at < timeline.host.size(); at = timeline.host[at].parent) {
    const std::string_view name = timeline.name_of(at);
    if (timeline.host[at].kind == HostKind::kAnnotation && !name.starts_with("ProfilerStep"))
      frames.emplace_back(name);
  }
  if (trains) frames.emplace_back(kPassNames[static_cast<size_t>(op.pass)]);
  std::ranges::reverse(frames);
  frames.resize(std::min(frames.size(), kMaxFrames - 1));
  if (!op.origin->file.empty()) frames.push_back(op.origin->source());
  return frames;
}

}  // namespace ridgeline
