#include "api/traces.h"

#include <algorithm>

#include "base/lists.h"
#include "base/numbers.h"
#include "hardware/catalogue.h"
#include "io/files.h"
#include "predict/prices.h"
#include "readers/load.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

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

Warning skipped_file(const std::string& error) { return {"skipped-file", 1, "Skipped " + error}; }

std::vector<Warning> for_each_timeline(const std::vector<std::string>& paths,
                                       const Options& options,
                                       const std::function<void(Timeline)>& visit) {
  if (paths.empty()) throw Error("no trace was given. Give a file, a folder, or - for stdin.");
  const std::vector<std::string> files = expand_folders(paths);
  std::vector<Warning> skipped;
  for (const std::string& file : files) {
    Timeline timeline;
    try {
      timeline = read_timeline(file, options);
    } catch (const Error& error) {
      const bool was_named = std::find(paths.begin(), paths.end(), file) != paths.end();
      if (was_named || skipped.size() + 1 == files.size()) throw;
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
  lead.skipped = for_each_timeline(paths, options, [&](Timeline timeline) {
    if (timeline.is_auxiliary()) return;
    if (visit) visit(timeline);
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
  std::vector<std::string> inputs = expand_folders(paths);
  append(inputs,
         {options.gpu, options.model, options.model + "/config.json", changes.on, changes.cluster});
  append(inputs, options.prices);
  return inputs;
}

AnalysisOptions analysis_options(const Options& options) {
  if (options.step_ms && !(*options.step_ms > 0))
    throw Error("the step must be a positive number of milliseconds.");
  const Prices checked(options.prices);
  return {options.gpu.empty() ? std::nullopt : std::optional(find_gpu(options.gpu)),
          options.step_ms,
          options.draws_pictures,
          {options.kind,
           options.model.empty() ? std::nullopt : std::optional(read_transformer(options.model))},
          options.prices};
}

}  // namespace ridgeline
