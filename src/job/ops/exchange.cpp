#include "job/ops/exchange.h"

#include <array>

#include "base/text.h"

namespace ridgeline {

std::string_view collective_name(Collective op) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"all_reduce", "all_gather", "reduce_scatter", "all_to_all", "send_recv", "broadcast"});
  return kNames[static_cast<size_t>(op)];
}

std::optional<Collective> collective_in(std::string_view name) {
  std::string word = lower_case(name.substr(0, name.find('(')));
  std::erase(word, '_');
  const auto has = [&](Words parts) { return contains_any(word, parts); };
  if (has({"alltoall", "deepep", "internode", "intranode", "dispatch", "combine"}))
    return Collective::kAllToAll;
  // With a root, a reduce moves the bytes of a broadcast, and a scatter those of a reduce-scatter.
  const std::string_view bare = std::string_view(word).substr(word.rfind(':') + 1);
  if (is_one_of(bare, {"reduce", "reduceoop"})) return Collective::kBroadcast;
  if (has({"reducescatter"}) || bare == "scatter") return Collective::kReduceScatter;
  if (has({"gather"})) return Collective::kAllGather;
  if (has({"reduce", "barrier"})) return Collective::kAllReduce;
  if (has({"send", "recv"})) return Collective::kSendRecv;
  if (has({"broadcast"})) return Collective::kBroadcast;
  return std::nullopt;
}

uint32_t group_number(std::string_view text, uint32_t seed) {
  uint32_t hash = seed ^ 2166136261U;  // FNV-1a
  for (const char c : text) hash = (hash ^ static_cast<uint8_t>(c)) * 16777619U;
  return hash;
}

}  // namespace ridgeline
