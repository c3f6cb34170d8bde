#include "report/gpu_places.h"

#include <map>

#include "base/lists.h"
#include "base/numbers.h"
#include "machine/simulator/replayed_idle.h"

namespace ridgeline {
namespace {

constexpr size_t kMaxSources = 200;

void add_share(GpuShare& total, const GpuShare& part) {
  total.gpu_ms += part.gpu_ms;
  total.gpu_fraction += part.gpu_fraction;
  total.flop += part.flop;
  total.activations_mib += part.activations_mib;
}

struct ModuleSum {
  GpuShare share;
  std::map<std::string, double> own_ms_by_source;
};
using ModuleSums = std::map<const Module*, ModuleSum>;

void list_children(const Module* parent, uint32_t depth, const ModuleSums& sums,
                   std::vector<ModuleRow>& rows) {
  std::vector<const Module*> children;
  for (const auto& [module, sum] : sums) {
    if (module->parent == parent) children.push_back(module);
  }
  std::ranges::sort(children, {}, [&](const Module* child) {
    return std::tuple(-sums.at(child).share.gpu_ms, child->path, child->type);
  });
  for (const Module* child : children) {
    const ModuleSum& sum = sums.at(child);
    const auto costliest = std::ranges::max_element(sum.own_ms_by_source, {},
                                                    [](auto& entry) { return entry.second; });
    rows.push_back({sum.share, child->path, child->type, child->instances, depth,
                    costliest == sum.own_ms_by_source.end() ? "" : costliest->first});
    list_children(child, depth + 1, sums, rows);
  }
}

}  // namespace

GpuPlaces::GpuPlaces(const Job& job, const Replay& replay)
    : ops_(job.program.ops), shares_(ops_.size()) {
  double total_ms = 0;
  for (const Node& node : replay.graph().nodes()) {
    if (!is_gpu_work(node) || node.action->gpu_kind != GpuKind::kKernel) continue;
    shares_[static_cast<size_t>(node.op - ops_.data())].gpu_ms += node.duration_ns / kNsPerMs;
    total_ms += node.duration_ns / kNsPerMs;
  }
  for (size_t i = 0; i < ops_.size(); ++i) {
    shares_[i].gpu_fraction = share(shares_[i].gpu_ms, total_ms);
    shares_[i].flop = ops_[i].launches() ? ops_[i].work->flop : 0;
  }
  // Shapes say where the activations are, and a measurement may show that they are fewer.
  const auto by_op = job.memory->activations_by_op();
  const double estimated_mib = sum_over(by_op, [](const auto& made) { return made.second; });
  const std::optional<Footprint>& footprint = job.memory->footprint();
  const double scale =
      footprint ? std::min(1.0, share(footprint->peak.activations_mib, estimated_mib)) : 1;
  for (const auto& [op, mib] : by_op) shares_[op].activations_mib += scale * mib;
}

std::vector<ModuleRow> GpuPlaces::by_module() const {
  ModuleSums sums;
  for (size_t i = 0; i < shares_.size(); ++i) {
    const Origin& origin = *ops_[i].origin;
    if (origin.module == nullptr || shares_[i].gpu_ms <= 0) continue;
    sums[origin.module].own_ms_by_source[origin.source()] += shares_[i].gpu_ms;
    for (const Module* at = origin.module; at != nullptr; at = at->parent)
      add_share(sums[at].share, shares_[i]);
  }
  std::vector<ModuleRow> rows;
  list_children(nullptr, 0, sums, rows);
  return rows;
}

std::vector<SourceRow> GpuPlaces::by_source() const {
  std::map<std::tuple<std::string_view, uint32_t, std::string_view>, GpuShare> sums;
  for (size_t i = 0; i < shares_.size(); ++i) {
    const Origin& origin = *ops_[i].origin;
    if (!origin.file.empty() && shares_[i].gpu_ms > 0)
      add_share(sums[{origin.file, origin.line, origin.function}], shares_[i]);
  }
  std::vector<SourceRow> rows;
  for (const auto& [place, sum] : sums) {
    const auto& [file, line, function] = place;
    rows.push_back({sum, std::string(file), line, std::string(function)});
  }
  std::ranges::stable_sort(rows, std::greater(), &SourceRow::gpu_ms);
  rows.resize(std::min(rows.size(), kMaxSources));
  return rows;
}

GpuShare GpuPlaces::in_pass(Pass pass) const {
  GpuShare total;
  for (size_t i = 0; i < shares_.size(); ++i) {
    if (ops_[i].pass == pass) add_share(total, shares_[i]);
  }
  return total;
}

}  // namespace ridgeline
