#pragma once

// A `--table`: a case in each row, with columns that are named as a command's flags.

#include "ui/render/estimates.h"

namespace ridgeline::cli {

using Columns = std::span<const EstimateColumn>;

/// "kv_heads" of "KV Heads" or "--kv-heads".
std::string column_named(std::string_view heading);
bool is_column(std::string_view heading, Columns columns);
bool has_column(const EstimateTable& table, std::string_view heading);

/// Its numbers come back as the flags take them. Throws `Error`.
EstimateTable read_cases(const std::string& path, Columns columns);

/// A flag stands in where a row has no cell.
Cells cells_of(const EstimateTable& table, const EstimateTable::Row& row, Cells flags);

}  // namespace ridgeline::cli
