#include "predict/parallel/layout.h"

#include <fmt/core.h>

#include <cmath>

#include "base/text.h"
#include "ridgeline/error.h"

namespace ridgeline {

void Layout::shard_fully() {
  zero = peers() > 1 ? 3 : 0;
  shard_gpus = peers();
}

std::string Layout::describe(const Cluster& cluster) const {
  std::vector<std::string> parts;
  for (const auto& [name, group] : {std::pair{"tensor", tensor_group(cluster)},
                                    {zero > 0 ? "sharded data" : "data", data_group(cluster)},
                                    {"pipeline", pipeline_group(cluster)}}) {
    if (group.gpus > 1)
      parts.push_back(fmt::format(
          "{} {:g} {}", name, group.gpus,
          group.nodes > 1 ? fmt::format("across {:g} nodes", group.nodes) : "within a node"));
  }
  return parts.empty() ? "one GPU" : join(parts, ", ");
}

Layout layout_of(double gpus, double tensor, double pipeline) {
  constexpr double kMaxGpus = 1e6;
  if (std::min({gpus, tensor, pipeline}) < 1 || gpus > kMaxGpus)
    throw Error("the GPUs, and each split of them, must be from 1 to a million.");
  const Layout layout{.gpus = gpus, .tensor = tensor, .pipeline = pipeline};
  for (const double size : {tensor, pipeline, layout.replicas()}) {
    if (size != std::floor(size))
      throw Error(
          fmt::format("{:g} GPUs cannot be split {:g} ways by tensor and {:g} by pipeline. Give a "
                      "multiple of both.",
                      gpus, tensor, pipeline));
  }
  return layout;
}

}  // namespace ridgeline
