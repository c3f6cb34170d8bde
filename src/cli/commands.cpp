#include "cli/commands.h"

#include <fmt/core.h>

#include <charconv>
#include <cmath>

#include "api/traces.h"
#include "base/units.h"
#include "cli/console.h"
#include "io/output_file.h"
#include "render/csv.h"
#include "render/diff.h"
#include "render/json.h"
#include "ridgeline/error.h"

namespace ridgeline::cli {
namespace {

template <typename Analyse>
auto analysed(const TraceFlags& flags, Analyse analyse, const Changes& changes = {}) {
  if (!flags.html.empty())
    refuse_to_overwrite(flags.html, inputs_of(flags.paths, flags.options, changes));
  ProgressBar bar;
  Options options = flags.options;
  options.draws_pictures = !flags.html.empty();
  options.on_progress = [&bar](const std::string& path, std::optional<double> fraction) {
    bar.show(path, fraction);
  };
  return analyse(options);
}

template <typename Result, typename Render>
void show(const Result& result, const OutputFlags& flags, Render render) {
  print(stdout, !flags.csv.empty() ? table_to_csv(to_json(result), flags.csv)
                : flags.json       ? to_json(result)
                                   : render());
  print(stderr, render_warnings(result.warnings, style_for(stderr)));
  if (flags.html.empty()) return;
  write_file(flags.html, to_html(result));
  say("saved " + flags.html);
}

void keep_top_rows(Report& result, size_t top) {
  const auto cut = [top](auto& rows) { rows.resize(std::min(rows.size(), top)); };
  cut(result.ops);
  cut(result.kernels);
  cut(result.annotations);
  cut(result.idle);
}

}  // namespace

double parse_percent(const std::string& flag, std::string_view text) {
  double percent = -1;
  const char* end = text.data() + text.size() - (text.ends_with('%') ? 1 : 0);
  if (std::from_chars(text.data(), end, percent).ptr != end || !(percent >= 0 && percent < 1e6))
    throw Error(flag + " takes a percentage, such as 5%.");
  return percent / 100;
}

void run_report(const ReportFlags& flags) {
  Report result =
      analysed(flags, [&](const Options& options) { return report(flags.paths, options); });
  if (flags.top && (flags.json || !flags.csv.empty())) keep_top_rows(result, *flags.top);
  const ReportView view{flags.top.value_or(ReportView().top), flags.by};
  show(result, flags, [&] { return render_report(result, view, style_for(stdout)); });
}

void run_whatif(const WhatIfFlags& flags) {
  const WhatIf result = analysed(
      flags, [&](const Options& options) { return whatif(flags.paths, flags.changes, options); },
      flags.changes);
  show(result, flags, [&] { return render_whatif(result, style_for(stdout)); });
}

bool run_diff(const DiffFlags& flags) {
  const double gate =
      flags.fail_over.empty() ? INFINITY : parse_percent("--fail-over", flags.fail_over);
  const Diff result = analysed(
      flags, [&](const Options& options) { return diff(flags.paths[0], flags.paths[1], options); });
  show(result, flags, [&] {
    return flags.markdown ? to_markdown(result) : render_diff(result, style_for(stdout));
  });
  if (result.change_fraction <= gate) return true;
  say(fmt::format("the step is {} longer, which is over {}{}.",
                  format_percent(result.change_fraction), flags.fail_over,
                  result.is_significant
                      ? ""
                      : " but within the noise. To narrow that, record with `ridgeline run`"));
  return !result.is_significant;
}

void run_gpus(bool json) {
  print(stdout, json ? to_json(gpus()) : render_gpus(gpus(), style_for(stdout)));
}

}  // namespace ridgeline::cli
