#include "search/fit/fit_search.h"

#include <bit>
#include <cmath>

#include "predict/memory_remedies.h"
#include "search/fit/largest_batch.h"

namespace ridgeline {
namespace {

constexpr size_t kMaxSettingsTried = 3;
constexpr double kMaxInputElements = 1 << 29;  // a batch is made for real, on this machine
constexpr double kMaxBatch = 4096;
constexpr double kMaxBatchScale = 16;  // past that
constexpr double kFirstGpus = 8;
constexpr double kMaxGpus = 1024;

class FitSearcher {
 public:
  FitSearcher(const WholeRun& run, double room_mib, const RunProbe& run_probe)
      : run_(run), room_mib_(room_mib), run_probe_(run_probe) {}

  FitSearch run() && {
    if (run_.peak_phase == "growth" && !run_.fits_in(room_mib_)) {
      // A smaller batch would only take more steps to keep as much.
      if (run_.growth && run_.growth->keeps_graphs && !run_.trains) offer({.has_no_grad = true});
      return std::move(found_);
    }
    find_batch();
    if (!run_.fits_in(room_mib_)) find_remedies();
    return std::move(found_);
  }

 private:
  void find_batch() {
    for (size_t i = 0; i < std::min(run_.settings.size(), kMaxSettingsTried); ++i) {
      const BatchSetting& setting = run_.settings[i];
      const std::optional<LargestBatch> largest =
          find_largest_batch({{filled_batch(setting), run_.peak_mib, run_.fits_in(room_mib_)},
                              run_.weights_mib,
                              room_mib_,
                              max_batch(setting),
                              [&](double batch) { return try_batch(setting, batch); }});
      if (!largest) continue;
      found_ = {setting, largest->tried.batch, largest->tried.peak_mib, largest->may_fit_more};
      return;
    }
  }

  /// A dataset may be too small to fill the batch that the script asks for.
  double filled_batch(const BatchSetting& setting) const {
    const bool is_short = run_.dataset_samples > 0 && !run_.fits_in(room_mib_);
    return is_short ? std::min(setting.value, run_.dataset_samples) : setting.value;
  }

  double max_batch(const BatchSetting& setting) const {
    double most = std::min(std::max(kMaxBatch, kMaxBatchScale * setting.value),
                           setting.value * kMaxInputElements / std::max(1.0, run_.input_elements));
    if (run_.dataset_samples > 0) most = std::min(most, run_.dataset_samples);
    return std::max(setting.value, std::floor(most));
  }

  /// The setting is the batch if the input follows it, and the weights do not.
  std::optional<TriedBatch> try_batch(const BatchSetting& setting, double batch) const {
    const std::optional<WholeRun> tried = run_probe_({.setting = setting.id, .batch = batch});
    if (!tried || tried->input_elements == run_.input_elements ||
        std::abs(tried->weights_mib - run_.weights_mib) > 0.01 * run_.weights_mib)
      return std::nullopt;
    return TriedBatch{batch, tried->peak_mib, tried->fits_in(room_mib_)};
  }

  void find_remedies() {
    if (run_.peak_mib <= room_mib_) offer({.expands_segments = true});
    offer_smaller_batch();
    // If a smaller batch fits, the peak is not in the optimiser.
    if (run_.trains && found_.largest_batch == 0) offer({.fuses_optimizer = true});
    if (run_.trains && run_.weights_mib < room_mib_) offer({.checkpoints = true});
    const MemoryChange leanest{.fuses_optimizer = true, .checkpoints = true, .parts = batch()};
    if (found_.remedies.empty() && run_.trains && run_.weights_mib < room_mib_) offer(leanest);
    const bool keeps_precision = !found_.remedies.empty();
    const bool is_fp32 = 2 * run_.fp32_weights_mib > run_.weights_mib;
    if (is_fp32 && !offer({.uses_bf16 = true}) && !keeps_precision && run_.trains)
      offer({.fuses_optimizer = true, .uses_bf16 = true});
    if (!keeps_precision && run_.trains && !offer_more_gpus({})) offer_more_gpus(leanest);
  }

  double batch() const { return found_.setting ? found_.setting->value : 1; }

  /// Training keeps its batch, in equal parts. It then holds its gradients meanwhile.
  void offer_smaller_batch() {
    if (found_.largest_batch == 0) return;
    if (!run_.trains) {
      found_.remedies.push_back(
          remedy_for({.parts = batch() / found_.largest_batch}, found_.largest_batch_peak_mib));
      return;
    }
    int tries = 0;
    for (auto part = static_cast<int64_t>(found_.largest_batch); part > 0 && tries < 3; --part) {
      const double parts = batch() / static_cast<double>(part);
      if (parts != std::floor(parts)) continue;
      if (offer({.parts = parts})) return;
      ++tries;
    }
  }

  /// What is sharded falls as 1 / GPUs, so one probe shows how many it would take.
  bool offer_more_gpus(MemoryChange change) {
    const double shards = run_.is_sharded ? run_.gpus : 1;
    const double first_gpus = change.gpus = std::max(kFirstGpus, 2 * shards);
    const std::optional<WholeRun> first = run_probe_(probe_for(change));
    if (!first) return false;
    const double sharded_mib = (run_.peak_mib - first->peak_mib) / (1 / shards - 1 / first_gpus);
    const double left_mib = room_mib_ - (first->peak_mib - sharded_mib / first_gpus);
    if (sharded_mib > 0 && left_mib > 0 && sharded_mib / left_mib <= kMaxGpus) {
      const double needed = std::max(2 * shards, std::ceil(sharded_mib / left_mib));
      const auto fewest = static_cast<double>(std::bit_ceil(static_cast<uint32_t>(needed)));
      for (const double gpus : {fewest, 2 * fewest}) {
        if (gpus >= first_gpus && first->fits_in(room_mib_)) break;
        change.gpus = gpus;
        if (gpus != first_gpus && offer(change)) return true;
      }
    }
    change.gpus = first_gpus;
    return offer_if_fits(change, first);
  }

  MemoryProbe probe_for(const MemoryChange& change) const {
    MemoryProbe probe{.accumulates = change.parts > 1,
                      .uses_bf16 = change.uses_bf16,
                      .has_no_grad = change.has_no_grad,
                      .expands_segments = change.expands_segments,
                      .gpus = change.gpus > 1 ? change.gpus : 0};
    if (change.parts > 1 && found_.setting) {
      probe.setting = found_.setting->id;
      probe.batch = batch() / change.parts;
    }
    if (change.fuses_optimizer) probe.apply.emplace_back("fused-optimizer");
    if (change.checkpoints) probe.apply.emplace_back("checkpointing");
    return probe;
  }

  bool offer(const MemoryChange& change) {
    return offer_if_fits(change, run_probe_(probe_for(change)));
  }

  /// A fix that the job has already, or that declined, is no part of the remedy.
  bool offer_if_fits(MemoryChange change, const std::optional<WholeRun>& tried) {
    if (!tried || !tried->fits_in(room_mib_)) return false;
    change.fuses_optimizer &= tried->has_applied("fused-optimizer");
    change.checkpoints &= tried->has_applied("checkpointing");
    MemoryRemedy remedy = remedy_for(change, tried->peak_mib);
    if (remedy.id.empty()) return false;
    found_.remedies.push_back(std::move(remedy));
    return true;
  }

  MemoryRemedy remedy_for(const MemoryChange& change, double peak_mib) const {
    return describe_remedy({.trains = run_.trains,
                            .batch = batch(),
                            .batch_setting = found_.setting ? found_.setting->name : "",
                            .is_sharded = run_.is_sharded},
                           change, peak_mib);
  }

  const WholeRun& run_;
  double room_mib_;
  const RunProbe& run_probe_;
  FitSearch found_;
};

}  // namespace

FitSearch search_for_fit(const WholeRun& run, double room_mib, const RunProbe& run_probe) {
  return FitSearcher(run, room_mib, run_probe).run();
}

}  // namespace ridgeline
