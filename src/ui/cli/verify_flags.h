#pragma once

// The flags of `verify`. It is a header so that CLI11 is compiled only once, in main.cpp.

#include <CLI/CLI.hpp>

#include "ui/cli/job_flags.h"

namespace ridgeline::cli {

inline void add_verify(CLI::App& app, VerifyFlags& flags, int& exit_code) {
  CLI::App& command = *app.add_subcommand(
      "verify", "Check that an edit to a PyTorch job keeps its results, and time it");
  VerifySettings& settings = flags.settings;
  command.allow_extras();
  command.add_option("--base", flags.base, "The revision before the edit (default: HEAD)")
      ->type_name("REV");
  command.add_option("--seconds", settings.max_s, "Compare steps for this long (default: 20)")
      ->check(CLI::Range(0.1, 1e6).description(""))
      ->type_name("S");
  command
      .add_option("--steps", settings.max_steps, "Compare at most this many steps (default: 10000)")
      ->check(CLI::Range(1, 1'000'000).description(""))
      ->type_name("N");
  command.add_flag("--exact", settings.keeps_precision, "Count lower precision as a difference");
  command.add_flag_callback(
      "--no-timing", [&settings] { settings.timed_s = 0; }, "Only compare the results");
  command.add_option("--output", flags.folder, "A new folder in which to keep logs and recordings")
      ->type_name("FOLDER");
  add_isolate(command, flags.isolate);
  command.add_flag("--json", flags.json, "Print JSON");
  command.add_option("--html", flags.html, "Also write the result as an HTML page")
      ->type_name("FILE");
  command.footer(
      "The job's command comes after --. It exits with 1 if the results differ.\n\n"
      "Example: ridgeline verify --base main -- python train.py");
  command.callback([&] {
    require_job(command, flags.command);
    constexpr double kTimedShare = 0.2;
    settings.timed_s = std::min(settings.timed_s, kTimedShare * settings.max_s);
    exit_code = run_verify(flags) ? 0 : 1;
  });
}

}  // namespace ridgeline::cli
