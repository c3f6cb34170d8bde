#pragma once

// The flags of `plan`. It is a header so that CLI11 is compiled only once, in main.cpp.

#include <CLI/CLI.hpp>

#include "search/plan/request.h"
#include "ui/cli/plan.h"

namespace ridgeline::cli {

inline void add_plan(CLI::App& app, PlanFlags& flags, int& exit_code) {
  CLI::App& command = *app.add_subcommand(
      "plan", "Choose GPUs and a layout to serve or train a model, with no trace");
  command.add_option("KIND", flags.kind, "What to plan")
      ->required()
      ->check(CLI::IsMember({"serve", "train"}));
  for (const EstimateColumn& column : plan_columns()) {
    command
        .add_option_function<std::string>(
            flag_of(column.name),
            [&flags, key = std::string(column.name)](const std::string& value) {
              flags.cells[key] = value;
            },
            std::string(column.help))
        ->type_name(std::string(column.placeholder))
        ->group(column.kinds.empty() ? "Options" : "To " + std::string(column.kinds));
  }
  command
      .add_option("--price", flags.prices,
                  "Dollars per GPU-hour, as in H100=2.5, or a file of such lines")
      ->allow_extra_args(false)
      ->type_name("GPU=X|FILE");
  CLI::Option* table =
      command
          .add_option("--table", flags.table,
                      "A CSV file with a question in each row; its columns are named as the flags")
          ->type_name("FILE");
  command.add_flag("--details", flags.details,
                   "Also show power, and the options that were not close");
  command.add_flag("--json", flags.json, "Print JSON");
  command.add_option("--html", flags.html, "Also write an HTML page that works offline")
      ->type_name("FILE")
      ->excludes(table);
  command.footer(
      "It searches over the GPUs and the layout, except for the flags that you give.\n\nExample: "
      "ridgeline plan serve --model llama3-70b --rate 20 --input-len 1024 --output-len 256 "
      "--max-ttft-ms 500\n         ridgeline plan train --model llama2-7b --gpus 64 --seq-len 4096 "
      "--batch 1024 --tokens 2T");
  command.callback([&] { exit_code = run_plan(flags) ? 0 : 1; });
}

}  // namespace ridgeline::cli
