#include "ui/render/plan_table.h"

#include <map>

#include "report/results/plan_fields.h"
#include "ui/render/csv.h"
#include "ui/render/json.h"

namespace ridgeline {
namespace {

struct GivenCells {
  const std::vector<std::string>* columns;
  const std::vector<std::string>* cells;
};

void list_fields(JsonFields& field, const GivenCells& of) {
  for (size_t i = 0; i < of.cells->size(); ++i) field((*of.columns)[i], (*of.cells)[i]);
}

template <typename Case>
struct AnsweredRow {
  GivenCells given;
  const Case* answer;
};

template <typename Case>
void list_fields(JsonFields& field, const AnsweredRow<Case>& of) {
  field("given", of.given);
  list_fields(field, *of.answer);
}

}  // namespace

template <typename Case>
std::string to_json(const Plan<Case>& plan, const EstimateTable& questions) {
  Plan<AnsweredRow<Case>> rows{.tried = plan.tried, .warnings = plan.warnings};
  for (size_t i = 0; i < plan.cases.size(); ++i)
    rows.cases.push_back({{&questions.columns, &questions.rows[i].cells}, &plan.cases[i]});
  return json_of(rows);
}

template <typename Case>
std::string to_csv(const Plan<Case>& plan, const EstimateTable& questions) {
  FlatRow answer_columns = flat_row(json_of(Case()));
  answer_columns.emplace_back("refused", "");
  std::string text;
  const auto add = [&](const std::string& cell) { text += cell + ","; };
  for (const std::string& column : questions.columns) {
    const bool is_taken =
        std::ranges::count(answer_columns, column, &FlatRow::value_type::first) > 0;
    add(csv_text(is_taken ? "given." + column : column));
  }
  for (const auto& [column, blank] : answer_columns) add(column);
  text.back() = '\n';
  for (size_t i = 0; i < plan.cases.size(); ++i) {
    for (const std::string& cell : questions.rows[i].cells) add(csv_text(cell));
    const FlatRow answer = flat_row(json_of(plan.cases[i]));
    std::map<std::string, std::string> by_column(answer.begin(), answer.end());
    for (const auto& [column, blank] : answer_columns) add(by_column[column]);
    text.back() = '\n';
  }
  return text;
}

template std::string to_json(const ServingPlan&, const EstimateTable&);
template std::string to_json(const TrainingPlan&, const EstimateTable&);
template std::string to_csv(const ServingPlan&, const EstimateTable&);
template std::string to_csv(const TrainingPlan&, const EstimateTable&);

}  // namespace ridgeline
