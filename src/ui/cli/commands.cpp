#include "ui/cli/commands.h"

#include <fmt/core.h>

#include <charconv>
#include <cmath>

#include "base/io/output_check.h"
#include "base/io/output_file.h"
#include "base/lists.h"
#include "base/units.h"
#include "ridgeline/error.h"
#include "ui/api/diff_runs.h"
#include "ui/cli/console.h"
#include "ui/cli/diff_gates.h"
#include "ui/render/csv.h"
#include "ui/render/diff.h"
#include "ui/render/json.h"

namespace ridgeline::cli {
namespace {

/// Throws `Error` if a file is to go to stdout, and something else too.
void check_stdout(const std::string& path, bool is_taken) {
  if (is_stdout(path) && is_taken)
    throw Error(path + ": stdout can take only one output. Give a file for this one.");
}

bool is_for_programs(const OutputFlags& flags) { return flags.json || !flags.csv.empty(); }

template <typename Analyse>
auto analysed(const TraceFlags& flags, Analyse analyse) {
  check_page(flags);
  ProgressBar bar;
  Options options = flags.options;
  options.draws_timelines = !flags.html.empty();
  options.on_progress = [&bar](const std::string& path, std::optional<double> fraction) {
    bar.show(path, fraction);
  };
  return analyse(options);
}

/// A file that goes to stdout takes the place of the text.
template <typename Result, typename Render>
void show(const Result& result, const OutputFlags& flags, Render render) {
  if (!flags.csv.empty()) {
    print_csv(table_to_csv(to_json(result), flags.csv));
  } else if (!is_stdout(flags.html)) {
    print(stdout, flags.json ? to_json(result) : render());
  }
  print(stderr, render_warnings(result.warnings, style_for(stderr)));
  if (!flags.html.empty()) save_page(flags.html, to_html(result));
}

bool is_about_power(const Changes& changes) {
  return changes.power_limit_w || changes.clock_mhz || changes.clock_schedule ||
         changes.interleave || changes.levers || !changes.set.empty() ||
         (!changes.sweep.empty() && !changes.sweep.starts_with("batch"));
}

void keep_top_rows(Report& result, size_t top) {
  const auto cut = [top](auto& rows) { rows.resize(std::min(rows.size(), top)); };
  cut(result.ops);
  cut(result.kernels);
  cut(result.annotations);
  cut(result.idle);
  cut(result.host);
  cut(result.sources);
}

}  // namespace

void check_page(const OutputFlags& flags) {
  if (flags.html.empty()) return;
  check_stdout(flags.html, is_for_programs(flags));
  check_output(flags.html, OutputKind::kPage);
}

void save_page(const std::string& path, const std::string& page) {
  check_output(path, OutputKind::kPage);  // again, as a job may have written there meanwhile
  write_file(path, page);
  if (!is_stdout(path)) say("saved " + path);
}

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
  if (flags.top && is_for_programs(flags)) keep_top_rows(result, *flags.top);
  const ReportView view{flags.top.value_or(ReportView().top), flags.by};
  show(result, flags,
       [&] { return render_report(result, view, style_for(stdout, flags.details)); });
}

void run_whatif(const WhatIfFlags& flags) {
  const std::string& trace_out = flags.changes.trace_out;
  check_stdout(trace_out, is_for_programs(flags));
  if (is_same_output(trace_out, flags.html))
    throw Error(trace_out + ": --trace-out and --html both name it. Give each its own path.");
  const WhatIf result = analysed(
      flags, [&](const Options& options) { return whatif(flags.paths, flags.changes, options); });
  const ScreenStyle style = style_for(stdout, flags.details || is_about_power(flags.changes));
  show(result, flags, [&] { return is_stdout(trace_out) ? "" : render_whatif(result, style); });
}

bool run_diff(const DiffFlags& flags) {
  check_stdout(flags.html, flags.markdown);
  const DiffGates gates(flags);
  std::vector<std::string> baselines{flags.paths[0]};
  append(baselines, flags.baselines);
  const Diff result = analysed(
      flags, [&](const Options& options) { return diff_runs(baselines, flags.paths[1], options); });
  show(result, flags, [&] {
    return flags.markdown ? to_markdown(result, flags.by, flags.details)
                          : render_diff(result, style_for(stdout, flags.details), flags.by);
  });
  return gates.pass(result);
}

void run_gpus(bool json) {
  print(stdout, json ? to_json(gpus()) : render_gpus(gpus(), style_for(stdout)));
}

}  // namespace ridgeline::cli
