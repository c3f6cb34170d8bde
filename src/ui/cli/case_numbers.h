#pragma once

#include <span>

#include "decode/tables/table.h"
#include "search/plan/estimates.h"

namespace ridgeline::cli {

/// Rewrites the numbers of a table of cases as their flags take them, whatever locale and units
/// they were saved in: "4.000" samples as 4000, and "100 Gb/s" as 12.5. `flags` has the flag of
/// each column, or null. What is no number is left for its case to refuse. Throws `Error` for a
/// number that could be read in two ways, or a heading's unit that does not suit its flag.
void write_numbers_plainly(tables::Table& table, std::span<const EstimateColumn* const> flags);

}  // namespace ridgeline::cli
