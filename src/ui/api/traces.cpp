#include "ui/api/traces.h"

#include <algorithm>
#include <set>

#include "base/io/files.h"
#include "base/io/output_check.h"
#include "base/lists.h"
#include "base/numbers.h"
#include "decode/load.h"
#include "machine/hardware/catalogue.h"
#include "predict/levers/redesign.h"
#include "predict/prices.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

/// A config that is modelled only in part would give its kernels wrong shapes.
std::optional<Transformer> served_model(const std::string& name) {
  if (name.empty()) return std::nullopt;
  Transformer model = read_transformer(name);
  if (!model.gaps.empty())
    throw Error(name + ": " + model.gaps.front().what +
                ". Leave out --model, and the kernels inside graphs are classified by name.");
  return model;
}

ReadSettings read_settings(const Options& options, const std::string& path) {
  if (options.threads < 0 || options.threads > 256) throw Error("threads must be from 0 to 256.");
  if (!(options.max_memory_gib >= 0 && options.max_memory_gib < 1e6)) {
    throw Error("the memory limit must be a positive number of GiB.");
  }
  ReadSettings settings{.threads = options.threads};
  settings.memory_limit_bytes = static_cast<size_t>(options.max_memory_gib * 1024 * kBytesPerMib);
  if (options.on_progress) {
    settings.on_progress = [&](std::optional<double> done) { options.on_progress(path, done); };
  }
  return settings;
}

}  // namespace

Timeline read_timeline(const std::string& path, const Options& options) {
  return load_timeline(path, read_settings(options, path));
}

Note skipped_file(const std::string& error) { return {"skipped-file", 1, "Skipped " + error}; }

std::vector<Note> set_predictions_aside(std::vector<std::string>& files) {
  if (files.size() < 2) return {};
  std::vector<std::string> others;
  std::vector<Note> skipped;
  for (const std::string& file : files) {
    is_file_of_kind(file, OutputKind::kPrediction)
        ? skipped.push_back(skipped_file(file + ": it is a prediction. To read it, give it alone."))
        : others.push_back(file);
  }
  if (others.empty()) return {};
  files = std::move(others);
  return skipped;
}

std::vector<Note> for_each_timeline(const std::vector<std::string>& paths, const Options& options,
                                    const std::function<void(Timeline)>& visit) {
  if (paths.empty()) throw Error("no trace was given. Give a file, a folder, or - for stdin.");
  std::vector<std::string> files = expand_folders(paths);
  std::vector<Note> skipped = set_predictions_aside(files);
  size_t unreadable = 0;
  for (const std::string& file : files) {
    Timeline timeline;
    try {
      timeline = read_timeline(file, options);
    } catch (const Error& error) {
      const bool was_named = std::find(paths.begin(), paths.end(), file) != paths.end();
      if (was_named) throw;
      if (++unreadable == files.size())
        throw Error(std::string(error.what()) +
                    " Subfolders are read only if a folder has no files of its own.");
      skipped.push_back(skipped_file(error.what()));
      continue;
    }
    visit(std::move(timeline));
  }
  return skipped;
}

Lead lead_timeline(const std::vector<std::string>& paths, const Options& options,
                   const std::function<void(const Timeline&)>& visit) {
  Lead lead;
  std::optional<RankScore> lead_score;
  std::set<int> numbered;
  lead.skipped = for_each_timeline(paths, options, [&](Timeline timeline) {
    if (timeline.is_auxiliary()) return;
    if (visit) visit(timeline);
    if (!timeline.rank || numbered.insert(*timeline.rank).second) ++lead.ranks;
    const RankScore score = score_rank(Workload(timeline));
    if (score <= lead_score) return;
    lead.timeline = std::move(timeline);
    lead_score = score;
  });
  if (!lead_score)
    throw Error(paths.front() +
                ": it has no timeline, which this needs. Give it to "
                "`ridgeline report`.");
  return lead;
}

std::vector<std::string> inputs_of(const std::vector<std::string>& paths, const Options& options,
                                   const Changes& changes) {
  std::vector<std::string> inputs = paths;
  append(inputs,
         {options.gpu, options.model, options.model + "/config.json", changes.on, changes.cluster});
  append(inputs, options.prices);
  return inputs;
}

AnalysisOptions analysis_options(const Options& options) {
  if (options.step_ms && !(*options.step_ms > 0))
    throw Error("the step must be a positive number of milliseconds.");
  const Prices checked(options.prices);
  const std::optional<Gpu> gpu =
      options.gpu.empty() ? std::nullopt : std::optional(find_gpu(options.gpu));
  if (gpu) check_watts(*gpu);
  return {gpu,
          options.step_ms,
          options.draws_timelines,
          {options.kind, served_model(options.model)},
          options.prices};
}

}  // namespace ridgeline
