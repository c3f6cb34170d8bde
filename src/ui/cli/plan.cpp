#include "ui/cli/plan.h"

#include <fmt/core.h>

#include "base/io/output_file.h"
#include "base/text.h"
#include "base/units.h"
#include "predict/prices.h"
#include "ridgeline/plan.h"
#include "search/plan/request.h"
#include "ui/cli/case_table.h"
#include "ui/cli/commands.h"
#include "ui/cli/console.h"
#include "ui/render/plan_table.h"
#include "ui/render/plans.h"

namespace ridgeline::cli {
namespace {

template <typename Case>
using Ask = Plan<Case> (*)(const Cells&, std::span<const std::string>);

void note_unknown_columns(const EstimateTable& table, const PlanFlags& flags) {
  std::vector<std::string> unknown;
  for (const std::string& heading : table.columns) {
    if (!is_column(heading, plan_columns())) unknown.push_back("'" + heading + "'");
  }
  if (!unknown.empty())
    say(fmt::format("{}: not used, as no flag has that name: {}.", flags.table,
                    join(unknown, ", ")));
}

/// Prints each row's best case, or why it has none. False if no row has one. Throws `Error` if no
/// row could even be asked.
template <typename Case>
bool show_rows(const PlanFlags& flags, Ask<Case> ask) {
  const EstimateTable table = read_cases(flags.table, plan_columns());
  note_unknown_columns(table, flags);
  const Prices checked(flags.prices);
  Plan<Case> all;
  size_t unusable = 0;
  for (const EstimateTable::Row& row : table.rows) {
    Cells cells = cells_of(table, row, flags.cells);
    std::erase_if(cells, [](const auto& cell) { return !is_column(cell.first, plan_columns()); });
    Case& best = all.cases.emplace_back();
    try {
      const Plan<Case> plan = ask(cells, flags.prices);
      plan.cases.empty() ? void(best.refused = plan.impossible) : void(best = plan.cases[0]);
      all.tried += plan.tried;
      for (const Note& warning : plan.warnings) {
        if (std::ranges::count(all.warnings, warning.message, &Note::message) == 0)
          all.warnings.push_back(warning);
      }
    } catch (const Error& error) {
      best.refused = error.what();
      ++unusable;
    }
  }
  flags.json ? print(stdout, to_json(all, table)) : print_csv(to_csv(all, table));
  print(stderr, render_warnings(all.warnings, style_for(stderr)));

  const auto is_refused = [](const Case& one) { return !one.refused.empty(); };
  const auto first = std::ranges::find_if(all.cases, is_refused);
  if (first == all.cases.end()) return true;
  const auto refused = std::ranges::count_if(all.cases, is_refused);
  const std::string note =
      fmt::format("{}: no plan for {} of {}. The first is row {}: {}", flags.table, refused,
                  format_count(static_cast<double>(all.cases.size()), "row"),
                  first - all.cases.begin() + 1, first->refused);
  if (unusable == all.cases.size()) throw Error(note);
  say(note);
  return refused < std::ssize(all.cases);
}

template <typename Case>
bool show_plan(const PlanFlags& flags, Ask<Case> ask) {
  if (!flags.table.empty()) return show_rows(flags, ask);
  OutputFlags output;
  output.json = flags.json;
  output.html = flags.html;
  check_page(output);
  const Plan<Case> plan = ask(flags.cells, flags.prices);
  if (!is_stdout(flags.html))
    print(stdout, flags.json ? to_json(plan) : render_plan(plan, style_for(stdout, flags.details)));
  print(stderr, render_warnings(plan.warnings, style_for(stderr)));
  if (!flags.html.empty()) save_page(flags.html, to_html(plan));
  return !plan.cases.empty();
}

}  // namespace

bool run_plan(const PlanFlags& flags) {
  return flags.kind == "serve" ? show_plan(flags, plan_serving) : show_plan(flags, plan_training);
}

}  // namespace ridgeline::cli
