// Logs of `nvidia-smi --query-gpu=... --format=csv`, of `nvidia-smi dmon` and of `watch --csv`.

#include <array>
#include <cmath>

#include "base/lists.h"
#include "base/numbers.h"
#include "decode/tables/gpu_turns.h"
#include "decode/tables/readers.h"
#include "decode/tables/stamps.h"

namespace ridgeline::tables {
namespace {

/// To watts, MHz, degrees Celsius, percent and MiB. dmon's MB are MiB.
constexpr auto kLogUnits = std::to_array<std::pair<std::string_view, double>>({{"", 1},
                                                                               {"w", 1},
                                                                               {"kw", 1e3},
                                                                               {"mhz", 1},
                                                                               {"ghz", 1e3},
                                                                               {"c", 1},
                                                                               {"\u00B0c", 1},
                                                                               {"%", 1},
                                                                               {"mib", 1},
                                                                               {"mb", 1},
                                                                               {"gib", 1024}});

uint64_t reasons_named(std::string_view names) {
  uint64_t reasons = 0;
  for (uint64_t bit = 1; bit <= UINT8_MAX; bit *= 2) {
    if (any_in(throttle_names(bit), [&](const std::string& name) { return contains(names, name); }))
      reasons |= bit;
  }
  return reasons;
}

class LogReader {
 public:
  LogReader(const Table& table, Timeline& timeline)
      : table_(table), numbers_(table), timeline_(timeline) {
    for (const Heading& heading : table.headings) names_.push_back(lower_case(heading.name));
  }

  void read() {
    const auto name = table_.column({"name", "gpu_name"});
    const auto gpu = gpu_column();
    const auto power =
        table_.column({"power.draw", "power.draw.instant", "power.draw.average", "pwr", "power_w"});
    const auto clock = table_.column(
        {"clocks.current.sm", "clocks.sm", "clocks.current.graphics", "pclk", "sm_mhz"});
    const auto temperature = table_.column({"temperature.gpu", "gtemp", "temperature_c"});
    const auto busy = table_.column({"utilization.gpu", "sm"});
    const auto memory = table_.column({"memory.used", "fb"});
    const auto memory_bytes = table_.column({"memory_used_bytes"});
    const auto lanes = table_.column({"pcie.link.width.current"});
    const auto max_lanes = table_.column({"pcie.link.width.max"});
    const auto generation = table_.column({"pcie.link.gen.current", "pcie.link.gen.gpucurrent"});
    const auto max_generation = table_.column({"pcie.link.gen.max"});
    const bool has_unlike_gpus = any_in(table_.rows, [&](const Row& row) {
      return !cell(row, name).empty() && cell(row, name) != cell(table_.rows[0], name);
    });
    const std::vector<double> times_s = read_times();
    const bool has_times = any_in(times_s, [](double time_s) { return std::isfinite(time_s); });
    std::vector<LoggedSample> samples;
    for (size_t i = 0; i < table_.rows.size(); ++i) {
      const Row& row = table_.rows[i];
      // Every sample has its time, so this is some sum of the others.
      if (has_times && cell(row, time_).empty()) {
        timeline_.defects.add(Defect::kBrokenRow);
        continue;
      }
      if (time_ && std::isnan(times_s[i])) timeline_.defects.add(Defect::kUnreadableStamp);
      samples.push_back({std::string(cell(row, !gpu && has_unlike_gpus ? name : gpu)), times_s[i],
                         reading(row, power), reading(row, clock, true), reading(row, temperature),
                         reading(row, busy),
                         memory_bytes ? reading(row, memory_bytes, true) / kBytesPerMib
                                      : reading(row, memory, true),
                         throttle_reasons(row), reading(row, lanes), reading(row, max_lanes),
                         reading(row, generation), reading(row, max_generation)});
      if (name && timeline_.devices.empty()) timeline_.devices.push_back({.name = row[*name]});
    }
    if (!gpu) tell_gpus_apart(samples, timeline_.defects);
    append(timeline_.log, std::move(samples));
  }

 private:
  /// A GeForce GPU's serial number is "[N/A]".
  std::optional<size_t> gpu_column() const {
    for (const std::string_view heading : {"index", "gpu", "uuid", "pci.bus_id", "serial"}) {
      const std::optional<size_t> column = table_.column({heading});
      if (column && any_in(table_.rows, [&](const Row& row) {
            return !row[*column].empty() && !contains(row[*column], "N/A");
          }))
        return column;
    }
    return std::nullopt;
  }

  std::vector<double> read_times() const {
    std::vector<std::string_view> cells;
    for (const Row& row : table_.rows) cells.push_back(cell(row, time_));
    return read_stamps(cells);
  }

  /// In the unit that follows the number, or else the heading's.
  double reading(const Row& row, std::optional<size_t> column, bool is_whole = false) {
    const std::string_view text = cell(row, column);
    const size_t last_digit = text.find_last_of("0123456789");
    if (last_digit == std::string_view::npos) return kNotCounted;  // as in "[N/A]"
    const std::string_view unit = trimmed(text.substr(last_digit + 1));
    const auto* known = std::ranges::find(
        kLogUnits, lower_case(unit.empty() ? table_.headings[*column].unit : unit),
        &std::pair<std::string_view, double>::first);
    const bool has_unit = known != kLogUnits.end();
    is_whole &= has_unit && known->second == 1;
    const double value =
        has_unit ? known->second * numbers_.read(text.substr(0, last_digit + 1), is_whole)
                 : kNotCounted;
    // "1.440" MHz, in a table whose other points are decimal.
    const bool may_be_grouped = is_whole && value != std::floor(value) && value < 1000 &&
                                text.find_last_of(".,") + 3 == last_digit;
    if (!std::isnan(value) && !may_be_grouped) return value;
    timeline_.defects.add(Defect::kUnreadableCell);
    return kNotCounted;
  }

  uint64_t throttle_reasons(const Row& row) const {
    uint64_t reasons = 0;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string& name = names_[i];
      if (name.ends_with("_reasons.active")) reasons |= std::strtoull(row[i].c_str(), nullptr, 16);
      if (is_one_of(name, {"pviol", "tviol"}) && std::strtol(row[i].c_str(), nullptr, 10) > 0)
        reasons |= name == "pviol" ? 0x4 : 0x20;
      if (is_one_of(row[i], {"Active", "active", "ACTIVE"}))
        reasons |= name.ends_with("power_cap")              ? 0x4
                   : name.ends_with("thermal_slowdown")     ? 0x20
                   : name.ends_with("hw_slowdown")          ? 0x8
                   : name.ends_with("power_brake_slowdown") ? 0x80
                                                            : 0;
      if (name == "throttled") reasons |= reasons_named(row[i]);
    }
    return reasons;
  }

  const Table& table_;
  const Numbers numbers_;
  Timeline& timeline_;
  std::vector<std::string> names_;  // of the columns, in lower case
  const std::optional<size_t> time_ = table_.column({"timestamp", "Time", "time_s"});
};

}  // namespace

bool is_smi(const Table& table) {
  return (table.has({"gpu"}) && table.has({"pwr", "sm", "pclk", "fb"})) ||
         (table.has({"time_s"}) && table.has({"power_w"})) ||
         table.has({"power.draw", "power.draw.instant", "power.draw.average", "utilization.gpu",
                    "memory.used", "temperature.gpu", "clocks.current.sm"});
}

void read_smi(const Table& table, TimelineBuilder& builder) {
  LogReader(table, builder.timeline).read();
}

}  // namespace ridgeline::tables
