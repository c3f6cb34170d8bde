#pragma once

#include "search/plan/estimates.h"
#include "ui/render/screen.h"

namespace ridgeline {

struct EstimateTable {
  struct Row {
    std::vector<std::string> cells;
    std::optional<Estimated> result;
  };
  std::vector<std::string> columns;
  std::vector<Row> rows;
};

std::string render_estimates(const EstimateTable& table, ScreenStyle style);
std::string to_json(const EstimateTable& table);
std::string to_csv(const EstimateTable& table);

}  // namespace ridgeline
