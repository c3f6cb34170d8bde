#include "decode/tables/readers.h"

#include "base/io/files.h"
#include "base/io/limits.h"
#include "base/lists.h"
#include "decode/reader.h"
#include "ridgeline/error.h"

namespace ridgeline::tables {
namespace {

/// A log repeats its header, and its times can be read only as a whole.
std::vector<Table> with_logs_joined(std::vector<Table> tables) {
  std::vector<Table> joined;
  for (Table& table : tables) {
    if (joined.empty() || joined.back().headings != table.headings || !is_smi(table)) {
      joined.push_back(std::move(table));
      continue;
    }
    append(joined.back().rows, std::move(table.rows));
    joined.back().skipped_rows += table.skipped_rows;
    joined.back().total_rows += table.total_rows;
  }
  return joined;
}

}  // namespace

std::optional<Timeline> read_tables(std::string_view text, const ReadSettings& settings) {
  const std::vector<Table> tables = with_logs_joined(find_tables(text, [](const Table& table) {
    return is_ncu(table) || is_kernel_list(table) || is_smi(table);
  }));
  if (tables.empty()) return std::nullopt;
  TimelineBuilder builder(settings);
  size_t rows = 0;
  for (const Table& table : tables) {
    (is_ncu(table)           ? read_ncu
     : is_kernel_list(table) ? read_kernel_list
                             : read_smi)(table, builder);
    builder.timeline.defects.add(Defect::kBrokenRow, {}, table.skipped_rows);
    builder.timeline.defects.add(Defect::kTotalRow, {}, table.total_rows);
    rows += table.rows.size();
    check_size(builder.timeline, memory_limit_bytes(settings));
  }
  if (rows == 0) {
    throw Error(tables[0].skipped_rows == 0
                    ? "its table has a header and no rows. Check that the profiler finished."
                    : "no row has as many cells as the header. If it has decimal commas, save it "
                      "with semicolons or quotes.");
  }
  // A summary beside the full list describes the same launches.
  if (!builder.timeline.gpu.empty()) builder.timeline.counters.clear();
  return std::move(builder.timeline);
}

}  // namespace ridgeline::tables

namespace ridgeline::readers::tables {
namespace {

bool recognises(const ReaderInput& input) { return input.head.find('\0') == std::string::npos; }

std::optional<Timeline> read(const ReaderInput& input) {
  const size_t max_bytes = std::min(kLargestTableBytes, memory_limit_bytes(input.settings) / 8);
  std::optional<Timeline> timeline =
      ridgeline::tables::read_tables(read_whole(input.source, max_bytes), input.settings);
  if (timeline && input.source.damage()) timeline->defects.add(*input.source.damage());
  return timeline;
}

}  // namespace

const Reader kReader{recognises, read};

}  // namespace ridgeline::readers::tables
