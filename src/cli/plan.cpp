#include "cli/plan.h"

#include <fmt/core.h>

#include "base/text.h"
#include "cli/case_table.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "io/output_file.h"
#include "plan/request.h"
#include "predict/prices.h"
#include "render/csv.h"
#include "render/plans.h"
#include "ridgeline/plan.h"

namespace ridgeline::cli {
namespace {

/// Each row's best case, or why it has none.
template <typename Case>
Plan<Case> plan_rows(const PlanFlags& flags,
                     Plan<Case> (*ask)(const Cells&, std::span<const std::string>)) {
  const EstimateTable table = read_cases(flags.table, plan_columns());
  std::vector<std::string> unknown;
  for (const std::string& heading : table.columns) {
    if (!is_column(heading, plan_columns())) unknown.push_back("'" + heading + "'");
  }
  if (!unknown.empty())
    say(fmt::format("{}: not used, as no flag has that name: {}.", flags.table,
                    join(unknown, ", ")));
  const Prices checked(flags.prices);
  Plan<Case> all;
  for (const EstimateTable::Row& row : table.rows) {
    Cells cells = cells_of(table, row, flags.cells);
    std::erase_if(cells, [](const auto& cell) { return !is_column(cell.first, plan_columns()); });
    Case& best = all.cases.emplace_back();
    try {
      const Plan<Case> plan = ask(cells, flags.prices);
      plan.cases.empty() ? void(best.refused = plan.impossible) : void(best = plan.cases[0]);
      all.tried += plan.tried;
      for (const Warning& warning : plan.warnings) {
        if (std::ranges::count(all.warnings, warning.message, &Warning::message) == 0)
          all.warnings.push_back(warning);
      }
    } catch (const Error& error) {
      best.refused = error.what();
    }
  }
  return all;
}

template <typename Case>
bool show_plan(const PlanFlags& flags,
               Plan<Case> (*ask)(const Cells&, std::span<const std::string>)) {
  OutputFlags output;
  output.json = flags.json;
  output.html = flags.html;
  check_page(output);
  const Plan<Case> plan =
      flags.table.empty() ? ask(flags.cells, flags.prices) : plan_rows(flags, ask);
  if (!flags.table.empty() && !flags.json) {
    print_csv(table_to_csv(to_json(plan), "cases"));
  } else if (!is_stdout(flags.html)) {
    print(stdout, flags.json ? to_json(plan) : render_plan(plan, style_for(stdout)));
  }
  print(stderr, render_warnings(plan.warnings, style_for(stderr)));
  if (!flags.html.empty()) save_page(flags.html, to_html(plan));
  return !plan.cases.empty();
}

}  // namespace

bool run_plan(const PlanFlags& flags) {
  return flags.kind == "serve" ? show_plan(flags, plan_serving) : show_plan(flags, plan_training);
}

}  // namespace ridgeline::cli
