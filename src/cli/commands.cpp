#include "cli/commands.h"

#include "cli/console.h"
#include "render/json.h"

namespace ridgeline::cli {
namespace {

template <typename Analyse>
auto with_progress(Options options, Analyse analyse) {
  ProgressBar bar;
  options.on_progress = [&bar](const std::string& path, std::optional<double> fraction) {
    bar.show(path, fraction);
  };
  return analyse(options);
}

void keep_top_rows(Report& result, size_t top) {
  const auto cut = [top](auto& rows) { rows.resize(std::min(rows.size(), top)); };
  cut(result.ops);
  cut(result.kernels);
  cut(result.annotations);
  cut(result.idle);
}

}  // namespace

void run_report(const ReportFlags& flags) {
  Report result = with_progress(
      flags.options, [&](const Options& options) { return report(flags.paths, options); });
  if (flags.json) {
    if (flags.top) keep_top_rows(result, *flags.top);
    print(stdout, to_json(result));
  } else {
    const ReportView view{flags.top.value_or(ReportView().top), flags.by};
    print(stdout, render_report(result, view, style_for(stdout)));
  }
  print(stderr, render_warnings(result.warnings, style_for(stderr)));
}

void run_whatif(const WhatIfFlags& flags) {
  const WhatIf result = with_progress(flags.options, [&](const Options& options) {
    return whatif(flags.paths, flags.changes, options);
  });
  print(stdout, flags.json ? to_json(result) : render_whatif(result, style_for(stdout)));
  print(stderr, render_warnings(result.warnings, style_for(stderr)));
}

void run_gpus(bool json) {
  print(stdout, json ? to_json(gpus()) : render_gpus(gpus(), style_for(stdout)));
}

}  // namespace ridgeline::cli
