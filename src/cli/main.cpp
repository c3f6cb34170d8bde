// Flags and exit codes. CLI11 is slow to compile, so it stays in this file.

#include <CLI/CLI.hpp>
#include <cstdio>

#include "base/text.h"
#include "changes/fix.h"
#include "cli/commands.h"

namespace ridgeline::cli {
namespace {

constexpr int kUnusable = 2;

void add_trace_flags(CLI::App& command, TraceFlags& flags) {
  command.add_option("PATH", flags.paths, "A trace, a folder of ranks, or - for stdin")->required();
  command.add_flag("--json", flags.json, "Print JSON");
  command.add_option("--gpu", flags.options.gpu, "The GPU that the trace was recorded on")
      ->type_name("NAME|FILE");
  command
      .add_option_function<double>(
          "--step-ms", [&](double ms) { flags.options.step_ms = ms; },
          "The true step, timed with no profiler")
      ->type_name("MS");
  command
      .add_option("--threads", flags.options.threads,
                  "Threads that read (default: all cores, up to 8)")
      ->type_name("N");
  command
      .add_option("--max-memory", flags.options.max_memory_gib,
                  "Refuse a trace whose events need more (default: half of the machine's)")
      ->type_name("GIB");
}

void add_report(CLI::App& app, ReportFlags& flags) {
  CLI::App& command = *app.add_subcommand("report", "Say why a job is slow, from its trace");
  add_trace_flags(command, flags);
  command
      .add_option_function<size_t>(
          "--top", [&](size_t top) { flags.top = top; }, "Rows in each table")
      ->check(CLI::Range(0, 1'000'000).description(""))
      ->type_name("N");
  static const std::map<std::string, TableBy> tables{{"op", TableBy::kOp},
                                                     {"kernel", TableBy::kKernel},
                                                     {"class", TableBy::kClass},
                                                     {"annotation", TableBy::kAnnotation}};
  command
      .add_option_function<std::string>(
          "--by", [&](const std::string& by) { flags.by = tables.at(by); }, "What the table lists")
      ->check(CLI::IsMember(tables));
  command.footer("Example: ridgeline report trace.json.gz --by kernel --top 20");
  command.callback([&] { run_report(flags); });
}

void add_whatif(CLI::App& app, WhatIfFlags& flags) {
  CLI::App& command = *app.add_subcommand("whatif", "Predict the step after some changes");
  add_trace_flags(command, flags);
  command.add_option("--apply", flags.changes.apply, "Fixes, in any order")
      ->allow_extra_args(false)
      ->type_name("FIX,...");
  command.add_option("--batch-scale", flags.changes.batch_scale, "Multiply the batch size")
      ->type_name("X");
  command
      .add_option("--trace-out", flags.changes.trace_out,
                  "Write the predicted timeline, for Perfetto")
      ->type_name("FILE");
  command.add_flag("--check-replay", flags.changes.check_replay,
                   "Also replay the whole trace as recorded, and compare");
  std::vector<std::string> ids;
  for (const Fix& fix : all_fixes()) ids.emplace_back(fix.id);
  Screen footer({80});
  footer.paragraph("Fixes: " + join(ids, ", "), Screen::Tone::kPlain, 7);
  command.footer(std::move(footer).finish() +
                 "\nExample: ridgeline whatif trace.json.gz --apply amp,compile --batch-scale 2");
  command.callback([&] { run_whatif(flags); });
}

void add_gpus(CLI::App& app, bool& json) {
  CLI::App& command = *app.add_subcommand("gpus", "List the GPUs in the catalogue");
  command.add_flag("--json", json, "Print JSON");
  command.footer("Example: ridgeline gpus --json");
  command.callback([&] { run_gpus(json); });
}

int refuse(std::string_view message) {
  std::fprintf(stderr, "ridgeline: %s\n", defused(message).c_str());
  return kUnusable;
}

int run(int argc, char** argv) {
  CLI::App app("Says why a GPU job is slow, and what each fix would save.", "ridgeline");
  app.set_version_flag("--version", "ridgeline " RIDGELINE_VERSION);
  app.require_subcommand(0, 1);
  ReportFlags report_flags;
  WhatIfFlags whatif_flags;
  bool gpus_as_json = false;
  add_report(app, report_flags);
  add_whatif(app, whatif_flags);
  add_gpus(app, gpus_as_json);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    return refuse(std::string(error.what()) + ". See --help.");
  }
  if (!app.get_subcommands().empty()) return 0;
  std::fputs(app.help().c_str(), stderr);
  return kUnusable;
}

}  // namespace
}  // namespace ridgeline::cli

int main(int argc, char** argv) {
  try {
    return ridgeline::cli::run(argc, argv);
  } catch (const std::exception& error) {
    return ridgeline::cli::refuse(error.what());
  }
}
