// Flags and exit codes. CLI11 is slow to compile, so it stays in this file.

#include <malloc.h>

#include <CLI/CLI.hpp>
#include <cstdio>
#include <sstream>
#include <thread>

#include "base/text.h"
#include "predict/fixes/fix.h"
#include "ridgeline/error.h"
#include "search/tune/job_version.h"
#include "ui/cli/commands.h"
#include "ui/cli/completion.h"
#include "ui/cli/console.h"
#include "ui/cli/device_commands.h"
#include "ui/cli/estimate.h"
#include "ui/cli/job_flags.h"
#include "ui/cli/live_commands.h"
#include "ui/cli/mcp.h"
#include "ui/cli/plan_flags.h"
#include "ui/cli/values.h"
#include "ui/cli/verify_flags.h"

namespace ridgeline::cli {
namespace {

constexpr int kGateFailed = 1;
constexpr int kUnusable = 2;

template <typename T>
CLI::Option* add_maybe(CLI::App& command, const std::string& flag, std::optional<T>& field,
                       const std::string& help) {
  return command.add_option_function<T>(
      flag, [&field](T value) { field = value; }, help);
}

void add_paths(CLI::App& command, TraceFlags& flags) {
  command.add_option("PATH", flags.paths, "A trace, a folder of ranks, or - for stdin")->required();
  add_maybe(command, "--step-ms", flags.options.step_ms,
            "The real step time, measured with no profiler")
      ->type_name("MS");
  command
      .add_option("--price", flags.options.prices,
                  "Dollars per GPU-hour, as in H100=2.5, or a file of such lines")
      ->allow_extra_args(false)
      ->type_name("GPU=X|FILE");
  command
      .add_option("--model", flags.options.model,
                  "A served model's config.json, for the shapes inside graphs")
      ->type_name("FILE|NAME");
}

void add_trace_flags(CLI::App& command, TraceFlags& flags, const char* main_table) {
  CLI::Option* json = command.add_flag("--json", flags.json, "Print JSON");
  command.add_flag("--details", flags.details, "Also show power and energy");
  command.add_option("--html", flags.html, "Also write an HTML page that works offline")
      ->type_name("FILE");
  command
      .add_option_function<std::string>(
          "--csv",
          [&flags, main_table](const std::string& table) {
            flags.csv = table.empty() ? main_table : table;
          },
          std::string("Print one of the JSON's tables as CSV (default: ") + main_table + ")")
      ->expected(0, 1)
      ->type_name("TABLE")
      ->excludes(json);
  command.add_option("--kind", flags.options.kind, "Which of a served model's steps to describe")
      ->check(CLI::IsMember({"prefill", "decode", "mixed"}));
  command.add_option("--gpu", flags.options.gpu, "The GPU that the trace was recorded on")
      ->type_name("NAME|FILE");
  command
      .add_option("--threads", flags.options.threads,
                  "Threads for reading traces (default: all cores, up to 8)")
      ->type_name("N");
  command
      .add_option("--max-memory", flags.options.max_memory_gib,
                  "Refuse a trace that needs more RAM than this (default: half of the machine's)")
      ->type_name("GIB");
}

void add_report(CLI::App& app, ReportFlags& flags) {
  CLI::App& command = *app.add_subcommand("report", "Say why a job is slow, from its trace");
  add_paths(command, flags);
  add_trace_flags(command, flags, "ops");
  add_maybe(command, "--top", flags.top, "Rows in each table")
      ->check(CLI::Range(0, 1'000'000).description(""))
      ->type_name("N");
  static const std::map<std::string, TableBy> tables{
      {"op", TableBy::kOp},         {"kernel", TableBy::kKernel},
      {"class", TableBy::kClass},   {"annotation", TableBy::kAnnotation},
      {"module", TableBy::kModule}, {"source", TableBy::kSource},
      {"phase", TableBy::kPhase}};
  command
      .add_option_function<std::string>(
          "--by", [&](const std::string& by) { flags.by = tables.at(by); }, "What the table lists")
      ->check(CLI::IsMember(tables));
  command.footer("Example: ridgeline report trace.json.gz --by kernel --top 20");
  command.callback([&] {
    const CLI::Option& csv = *command.get_option("--csv");
    constexpr std::array kListed{"ops",     "kernels", "classes", "annotations",
                                 "modules", "sources", "phases"};
    if (csv && csv.results()[0].empty()) flags.csv = kListed[static_cast<size_t>(flags.by)];
    run_report(flags);
  });
}

void add_design_flags(CLI::App& command, Changes& changes) {
  command.add_option("--set", changes.set, "Change a field of the GPU, as in l2_mib=100 or sms=2x")
      ->allow_extra_args(false)
      ->type_name("KEY=VALUE");
  add_maybe(command, "--power-limit", changes.power_limit_w, "A power cap")->type_name("W");
  add_maybe(command, "--clock", changes.clock_mhz, "A cap on the SM clock")->type_name("MHZ");
  command.add_flag("--clock-schedule", changes.clock_schedule,
                   "Lower the clock in phases that do not need it");
  command.add_flag("--interleave", changes.interleave,
                   "Interleave high-power and low-power kernels");
  command
      .add_option_function<std::string>(
          "--max-slowdown",
          [&](const std::string& text) {
            changes.max_slowdown = parse_percent("--max-slowdown", text);
          },
          "The slowdown that a sweep may accept to save energy (default: 5%)")
      ->type_name("PERCENT");
  command.add_flag("--levers", changes.levers,
                   "Rank changes to the GPU's design by what the job would gain");
}

void add_scaling_flags(CLI::App& command, Changes& changes) {
  add_maybe(command, "--gpus", changes.gpus, "Run on this many GPUs, and show the scaling curve")
      ->type_name("N");
  command
      .add_option("--cluster", changes.cluster,
                  "A TOML file of the nodes, the network and the failure rate")
      ->type_name("FILE");
  command.add_option("--tensor-parallel", changes.tensor_parallel, "The tensor-parallel size")
      ->type_name("N");
  command
      .add_option("--pipeline-parallel", changes.pipeline_parallel, "The number of pipeline stages")
      ->type_name("N");
  add_maybe(command, "--microbatches", changes.microbatches,
            "Microbatches per step, each a recorded batch (default: 4 per stage)")
      ->type_name("N");
  command.add_flag("--sharded", changes.sharded, "Shard weights and optimizer state, as FSDP does");
  command.add_option("--slow-rank", changes.slow_rank, "Make one rank's kernels X times as long")
      ->type_name("RANK=X");
  add_maybe(command, "--cure-rank", changes.cure_rank, "Make a straggler as fast as the rest")
      ->type_name("RANK");
}

void add_whatif(CLI::App& app, WhatIfFlags& flags) {
  CLI::App& command = *app.add_subcommand("whatif", "Predict the step after some changes");
  add_paths(command, flags);
  add_trace_flags(command, flags, "applied");
  command.add_option("--apply", flags.changes.apply, "The fixes to predict, in any order")
      ->allow_extra_args(false)
      ->type_name("FIX,...");
  command.add_option("--on", flags.changes.on, "Another GPU, or all to rank the catalogue")
      ->type_name("GPU|FILE");
  command
      .add_option("--sweep", flags.changes.sweep,
                  "Sweep batch, clock, power-limit or a field of the GPU")
      ->type_name("KEY[=FROM:TO[:COUNT]]");
  command.add_option("--batch-scale", flags.changes.batch_scale, "Multiply the batch size")
      ->type_name("X");
  command
      .add_option("--context-scale", flags.changes.context_scale,
                  "Multiply a served model's context")
      ->type_name("X");
  command
      .add_option("--trace-out", flags.changes.trace_out,
                  "Write the predicted timeline, for Perfetto")
      ->type_name("FILE");
  command.add_flag("--check-replay", flags.changes.check_replay,
                   "Also replay the whole trace as recorded, and compare");
  command.option_defaults()->group("Many GPUs");
  add_scaling_flags(command, flags.changes);
  command.option_defaults()->group("Power and GPU design");
  add_design_flags(command, flags.changes);
  std::vector<std::string> ids;
  for (const Fix* fix : all_fixes()) ids.emplace_back(fix->id);
  Screen footer({80});
  footer.paragraph("Fixes: " + join(ids, ", "), Screen::Tone::kPlain, 7);
  command.footer(std::move(footer).finish() +
                 "\nExample: ridgeline whatif trace.json.gz --apply amp,compile --batch-scale 2");
  command.callback([&] { run_whatif(flags); });
}

void add_diff(CLI::App& app, DiffFlags& flags, int& exit_code) {
  CLI::App& command = *app.add_subcommand("diff", "Explain what changed between two recordings");
  flags.paths.resize(2);
  command.add_option("BEFORE", flags.paths[0], "A trace, or a folder of ranks")->required();
  command.add_option("AFTER", flags.paths[1], "The same, after the change")->required();
  add_trace_flags(command, flags, "causes");
  command.add_option("--baseline", flags.baselines, "More runs of BEFORE, to measure the noise")
      ->type_name("PATH...");
  command.add_option("--by", flags.by, "Explain the change by this, rather than by op")
      ->check(CLI::IsMember({"module", "source", "phase"}));
  command.add_flag("--markdown", flags.markdown, "Print Markdown, for a pull request")
      ->excludes("--json", "--csv");
  command
      .add_option("--fail-over", flags.fail_over,
                  "Exit with 1 if the step is this much longer, beyond the noise")
      ->type_name("PERCENT");
  command
      .add_option("--fail-over-memory", flags.fail_over_memory,
                  "Exit with 1 if peak memory is this much higher")
      ->type_name("PERCENT");
  command
      .add_option("--max-ms", flags.budget_ms,
                  "Exit with 1 if AFTER's step is longer than this, beyond its range")
      ->type_name("MS");
  command.footer("Example: ridgeline diff main.json.gz branch.json.gz --fail-over 5% --markdown");
  command.callback([&] {
    const CLI::Option& csv = *command.get_option("--csv");
    if (csv && csv.results()[0].empty() && !flags.by.empty()) flags.csv = flags.by + "s";
    exit_code = run_diff(flags) ? 0 : kGateFailed;
  });
}

void add_estimate(CLI::App& app, EstimateFlags& flags) {
  CLI::App& command =
      *app.add_subcommand("estimate", "Predict a kernel or a transformer's step, with no trace");
  command.add_option("KIND", flags.kind, "What to estimate")
      ->required()
      ->check(CLI::IsMember({"gemm", "attention", "collectives", "transformer"}));
  command
      .add_option("--table", flags.table,
                  "A CSV file with a case in each row; its columns are named as the flags")
      ->type_name("FILE");
  for (const EstimateColumn& column : estimate_columns()) {
    if (column.help.empty()) continue;
    const std::string kinds = column.kinds.empty() ? "" : std::string(column.kinds) + ": ";
    const bool is_switch = column.name == "sharded";  // as it is in whatif
    command
        .add_option_function<std::string>(
            flag_of(column.name),
            [&flags, key = std::string(column.name)](const std::string& value) {
              flags.cells[key] = value.empty() ? "yes" : value;
            },
            kinds + std::string(column.help))
        ->expected(is_switch ? 0 : 1, 1)
        ->type_name(std::string(column.placeholder));
  }
  command.add_option("--sweep", flags.sweeps, "Try each value, as in layers=12,24")
      ->allow_extra_args(false)
      ->type_name("KEY=A,B,...");
  command.add_option("--max-ms", flags.max_ms, "Keep only the cases within this time")
      ->type_name("MS");
  command.add_option("--max-joules", flags.max_j, "Keep only the cases within this energy")
      ->type_name("J");
  command.add_flag("--details", flags.details, "Also show power and energy");
  command.add_flag("--json", flags.json, "Print JSON");
  command.footer(
      "Example: ridgeline estimate gemm --gpu H100 --m 4096 --n 4096 --k 1024\n"
      "         ridgeline estimate transformer --model llama3-8b --gpu H200 --mode decode "
      "--batch 8");
  command.callback([&] { run_estimate(flags); });
}

void add_gpus(CLI::App& app, bool& json) {
  CLI::App& command = *app.add_subcommand("gpus", "List the GPUs in the catalogue");
  command.add_flag("--json", json, "Print JSON");
  command.footer("Example: ridgeline gpus --json");
  command.callback([&] { run_gpus(json); });
}

void add_probe(CLI::App& app, ProbeFlags& flags) {
  CLI::App& command =
      *app.add_subcommand("probe", "Measure this machine's GPU, and describe it for --gpu");
  command.add_option("--device", flags.device, "Which CUDA device")->type_name("N");
  command
      .add_option("--output", flags.output, "Where to write the description (default: gpuN.toml)")
      ->type_name("FILE");
  command.footer("Example: ridgeline probe --output my-gpu.toml");
  command.callback([&] { run_probe(flags); });
}

void add_recipes(CLI::App& app, RecipeFlags& flags) {
  CLI::App& command = *app.add_subcommand(
      "recipes", "List, show or time CUDA kernels before and after each optimisation");
  CLI::Option* names =
      command.add_option("NAME", flags.names, "Recipes to time on this machine's GPU");
  command.add_flag("--all", flags.all, "Time every one")->excludes(names);
  command.add_flag("--source", flags.source, "Print the code; it needs no GPU");
  command.add_flag("--once", flags.once, "Only launch and check, for ncu or compute-sanitizer");
  command.add_option("--device", flags.device, "Which CUDA device")->type_name("N");
  command.add_flag("--json", flags.json, "Print JSON");
  command.get_option("--source")->excludes("--once", "--json");
  command.footer("Example: ridgeline recipes bank-conflicts --source");
  command.callback([&] { run_recipes(flags); });
}

void add_watch(CLI::App& app, WatchFlags& flags) {
  CLI::App& command =
      *app.add_subcommand("watch", "Show power, clock, throttling, memory and energy, live");
  command.add_option("--interval", flags.interval_s, "Seconds between readings")
      ->check(CLI::Range(0.01, 3600.0).description(""))
      ->type_name("S");
  command.add_option("--count", flags.count, "Stop after this many readings or requests")
      ->check(CLI::Range(1, INT32_MAX).description(""))
      ->type_name("N");
  CLI::Option* csv = command.add_flag("--csv", flags.csv, "Print CSV");
  command
      .add_option("--prometheus", flags.prometheus,
                  "Serve /metrics; on loopback unless a host is given")
      ->type_name("[HOST:]PORT")
      ->excludes(csv);
  command.footer("Example: ridgeline watch --csv --interval 0.1 > power.csv");
  command.callback([&] { run_watch(flags); });
}

void add_mcp(CLI::App& app) {
  app.add_subcommand("mcp", "Offer report, whatif, simulate, plan and verify to an assistant")
      ->footer("It speaks the Model Context Protocol over stdio.\n\nExample: ridgeline mcp")
      ->callback(run_mcp);
}

void add_attach(CLI::App& app, AttachFlags& flags) {
  CLI::App& command =
      *app.add_subcommand("attach", "Inspect a running or hung job without disturbing it");
  command.add_option("PID", flags.pid, "The job's process, or its launcher's")
      ->required()
      ->check(CLI::Range(1, INT32_MAX).description(""));
  command.add_option("--seconds", flags.seconds, "How long to sample (default: 10)")
      ->check(CLI::Range(1.0, 3600.0).description(""))
      ->type_name("S");
  command.add_option("--output", flags.folder, "A new folder for what it finds")
      ->type_name("FOLDER");
  command.add_flag("--json", flags.json, "Print JSON");
  command.footer("Example: ridgeline attach 41873 --seconds 5");
  command.callback([&] { run_attach(flags); });
}

std::vector<CommandWords> words_of(const CLI::App& app) {
  std::vector<CommandWords> commands;
  for (const CLI::App* command : app.get_subcommands({})) {
    commands.push_back({command->get_name()});
    for (const CLI::Option* option : command->get_options()) {
      for (const std::string& name : option->get_lnames())
        commands.back().flags.push_back("--" + name);
    }
  }
  return commands;
}

void add_completion(CLI::App& app, std::string& shell) {
  CLI::App& command = *app.add_subcommand(
      "completion", "Print a script that completes commands, flags, fixes and GPUs");
  command.add_option("SHELL", shell, "The shell that it is for")
      ->required()
      ->check(CLI::IsMember({"bash", "zsh", "fish"}));
  command.footer("Example: source <(ridgeline completion bash)");
  command.callback([&] { print(stdout, completion_script(shell, words_of(app))); });
}

void add_brief(CLI::App& app) {
  for (CLI::App* command : app.get_subcommands({})) {
    if (CLI::Option* json = command->get_option_no_throw("--json"))
      command->add_flag("--brief")
          ->description("Only the answer, in at most 4 kB")
          ->needs(json)
          ->group(json->get_group());
  }
}

void check_every_value(CLI::App& app) {
  for (CLI::App* command : app.get_subcommands({})) {
    for (CLI::Option* option : command->get_options()) {
      if (option->get_lnames().empty()) continue;
      option->transform([flag = option->get_name(),
                         placeholder = option->get_type_name()](const std::string& value) {
        return checked_value(flag, placeholder.substr(0, placeholder.find(':')), value);
      });
    }
  }
}

int refuse(std::string_view message) {
  say(message);
  return kUnusable;
}

int run(int argc, char** argv) {
  if (argc > 1 && argv[1] == kBecomeVersion) become_version({argv + 2, argv + argc + 1});
  CLI::App app("Says why a GPU job is slow, and what each fix would save.", "ridgeline");
  app.set_version_flag("--version", "ridgeline " RIDGELINE_VERSION);
  app.require_subcommand(0, 1);
  app.footer(R"(Which one answers my question?
Why is my job slow?                           run, or report on a trace
Why is it hung, or slow right now?            attach
What would a fix or another GPU save?         whatif
Can it run faster with no edit?               run --apply auto
Which edits would make it faster?             tune
Will my script fit, before I have the GPU?    run --simulate
Which GPUs should I rent, and how many?       plan
Did my change make it slower?                 diff
Does my edit still compute the same?          verify)");
  ReportFlags report_flags;
  WhatIfFlags whatif_flags;
  DiffFlags diff_flags;
  EstimateFlags estimate_flags;
  PlanFlags plan_flags;
  RunFlags run_flags;
  TuneFlags tune_flags;
  VerifyFlags verify_flags;
  ProbeFlags probe_flags;
  RecipeFlags recipe_flags;
  WatchFlags watch_flags;
  AttachFlags attach_flags;
  bool gpus_as_json = false;
  std::string shell;
  int exit_code = 0;
  add_report(app, report_flags);
  add_whatif(app, whatif_flags);
  add_diff(app, diff_flags, exit_code);
  add_estimate(app, estimate_flags);
  add_plan(app, plan_flags, exit_code);
  add_run(app, run_flags, exit_code);
  add_tune(app, tune_flags);
  add_verify(app, verify_flags, exit_code);
  add_attach(app, attach_flags);
  add_probe(app, probe_flags);
  add_recipes(app, recipe_flags);
  add_watch(app, watch_flags);
  add_gpus(app, gpus_as_json);
  add_mcp(app);
  add_completion(app, shell);
  add_brief(app);
  check_every_value(app);
  // The job's own words must reach it untouched, so CLI11 never sees them.
  const bool takes_job = argc > 1 && is_one_of(argv[1], {"run", "tune", "verify"});
  if (takes_job) {
    char** dashes = std::find(argv, argv + argc, std::string_view("--"));
    if (dashes != argv + argc) run_flags.settings.command.assign(dashes + 1, argv + argc);
    verify_flags.command = tune_flags.settings.command = run_flags.settings.command;
    argc = static_cast<int>(dashes - argv);
  }
  // Before they are parsed, so that a fault in them is reported as JSON too.
  const auto has_word = [&](std::string_view word) {
    return std::count(argv, argv + argc, word) > 0;
  };
  if (has_word("--json")) promise_json(has_word("--brief"));
  if (!takes_job || !run_flags.settings.command.empty()) {
    check_spelling({argv + 1, argv + argc}, words_of(app));
    refuse_empty_words({argv + 1, argv + argc});
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() != 0) return refuse(std::string(error.what()) + ". See --help.");
    std::ostringstream help;
    app.exit(error, help);
    withdraw_json();
    print(stdout, help.str());
    return 0;
  }
  if (!app.get_subcommands().empty()) return exit_code;
  std::fputs(app.help().c_str(), stderr);
  return kUnusable;
}

}  // namespace
}  // namespace ridgeline::cli

int main(int argc, char** argv) {
  // Replays free and allocate the same few megabytes again and again. The heap should keep those,
  // in arenas that threads share, and give larger arrays back, which glibc by itself stops doing.
  // NOLINTBEGIN(concurrency-mt-unsafe): no thread has started
  mallopt(M_MMAP_THRESHOLD, 2 << 20);
  mallopt(M_TRIM_THRESHOLD, 16 << 20);
  mallopt(M_ARENA_MAX, static_cast<int>(std::thread::hardware_concurrency() + 1) / 2);
  // NOLINTEND(concurrency-mt-unsafe)
  int exit_code = 0;
  try {
    exit_code = ridgeline::cli::run(argc, argv);
  } catch (const std::exception& error) {
    exit_code = ridgeline::cli::refuse(error.what());
  }
  ridgeline::cli::keep_json_promise();
  return exit_code;
}
