#include "machine/hardware/cluster.h"

#include <fmt/core.h>

#include <cmath>

#include "base/text.h"
#include "machine/hardware/toml_table.h"
#include "ridgeline/error.h"

namespace ridgeline {

Cluster usual_cluster(const Gpu& gpu) {
  constexpr double kMinHopperLinkGbS = 400;
  Cluster cluster;
  if (gpu.linked_gpus > 0 && !gpu.link.ends_with("bridge")) cluster.gpus_per_node = gpu.linked_gpus;
  // Such servers have a port of 400 Gb/s for each GPU.
  if (gpu.link_gb_s >= kMinHopperLinkGbS) cluster.network_gb_s = 50;
  return cluster;
}

Gpu as_linked(Gpu gpu, const Cluster& cluster) {
  if (!cluster.link.empty() && !gpu.link.starts_with(cluster.link)) {
    gpu.link = cluster.link;
    gpu.link_gb_s = 0;
  }
  if (cluster.link_gb_s > 0) gpu.link_gb_s = cluster.link_gb_s;
  return gpu;
}

Cluster read_cluster(const std::string& path, Cluster cluster) {
  constexpr double kEthernetLatencyUs = 30;
  if (path.empty()) return cluster;
  TomlTable table = read_toml_table(path);
  std::vector<std::string> keys;
  const auto number = [&](const char* key, double& field) {
    const auto entry = table.extract(keys.emplace_back(key));
    if (!entry) return;
    const double* value = std::get_if<double>(&entry.mapped());
    if (value == nullptr || !(*value >= 1e-3 && *value <= 1e9))
      throw Error(fmt::format("{}: '{}' must be a positive number, unquoted.", path, key));
    field = *value;
  };
  const auto word = [&](const char* key, std::string& field,
                        const std::vector<std::string>& words) {
    const auto entry = table.extract(keys.emplace_back(key));
    if (!entry) return;
    const std::string* value = std::get_if<std::string>(&entry.mapped());
    field = value == nullptr ? "" : lower_case(*value);
    if (std::find(words.begin(), words.end(), field) == words.end())
      throw Error(fmt::format("{}: '{}' must be {}.", path, key, join(words, " or ")));
  };

  double format = kClusterFormatVersion;
  number("format", format);
  if (format != kClusterFormatVersion)
    throw Error(
        fmt::format("{}: this release reads only format = {}. Upgrade ridgeline for a later one.",
                    path, kClusterFormatVersion));
  word("link", cluster.link, {"nvlink", "pcie"});
  word("network", cluster.network, {"infiniband", "ethernet"});
  if (cluster.network == "ethernet") cluster.network_latency_us = kEthernetLatencyUs;
  number("gpus_per_node", cluster.gpus_per_node);
  number("link_gb_s", cluster.link_gb_s);
  number("network_gb_s", cluster.network_gb_s);
  number("network_latency_us", cluster.network_latency_us);
  number("gpu_mtbf_hours", cluster.gpu_mtbf_hours);
  number("checkpoint_s", cluster.checkpoint_s);
  number("restart_s", cluster.restart_s);
  number("regroup_s", cluster.regroup_s);
  number("repair_hours", cluster.repair_hours);
  if (cluster.gpus_per_node != std::floor(cluster.gpus_per_node))
    throw Error(path + ": 'gpus_per_node' must be a whole number.");
  if (!table.empty()) {
    const std::string& key = table.begin()->first;
    throw Error(
        fmt::format("{}: '{}' is not a field of a cluster.{}", path, key, did_you_mean(key, keys)));
  }
  return cluster;
}

}  // namespace ridgeline
