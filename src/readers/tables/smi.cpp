// Logs of `nvidia-smi --query-gpu=... --format=csv` and of `nvidia-smi dmon`.

#include <chrono>
#include <cstdio>

#include "base/lists.h"
#include "readers/tables/readers.h"

namespace ridgeline::tables {
namespace {

/// "2023/07/14 14:06:13.571", or "14:06:13" alone, in seconds.
double seconds_of(const std::string& text) {
  using namespace std::chrono;
  unsigned y = 1970;
  unsigned m = 1;
  unsigned d = 1;
  unsigned hour = 0;
  unsigned minute = 0;
  double second = 0;
  if (std::sscanf(text.c_str(), "%2u:%2u:%6lf", &hour, &minute, &second) != 3 &&
      std::sscanf(text.c_str(), "%4u%*[/-]%2u%*[/-]%2u %2u:%2u:%6lf", &y, &m, &d, &hour, &minute,
                  &second) != 6)
    return kNotCounted;
  const sys_days date{year(static_cast<int>(y)) / month(m) / day(d)};
  return 86400.0 * static_cast<double>(date.time_since_epoch().count()) + 3600.0 * hour +
         60.0 * minute + second;
}

uint64_t throttle_reasons(const Table& table, const Row& row) {
  uint64_t reasons = 0;
  for (size_t i = 0; i < row.size(); ++i) {
    const std::string& name = table.headings[i].name;
    if (name.ends_with("_reasons.active")) reasons |= std::strtoull(row[i].c_str(), nullptr, 16);
    if (is_one_of(name, {"pviol", "tviol"}) && std::strtol(row[i].c_str(), nullptr, 10) > 0)
      reasons |= name == "pviol" ? 0x4 : 0x20;
    if (row[i] == "Active")
      reasons |= name.ends_with("power_cap") ? 0x4 : name.ends_with("thermal_slowdown") ? 0x20 : 0;
  }
  return reasons;
}

}  // namespace

bool is_smi(const Table& table) {
  return (table.has({"gpu"}) && table.has({"pwr", "sm", "pclk", "fb"})) ||
         any_in(table.headings, [](const Heading& heading) {
           return !contains(heading.name, " ") &&
                  (heading.name.starts_with("power.draw") ||
                   is_one_of(heading.name, {"utilization.gpu", "memory.used", "temperature.gpu",
                                            "clocks.current.sm"}));
         });
}

void read_smi(const Table& table, TimelineBuilder& builder) {
  const Numbers numbers(table);
  const auto gpu = table.column({"index", "gpu", "uuid", "pci.bus_id"});
  const auto name = table.column({"name"});
  const auto time = table.column({"timestamp", "Time"});
  const auto power =
      table.column({"power.draw", "power.draw.instant", "power.draw.average", "pwr"});
  const auto clock =
      table.column({"clocks.current.sm", "clocks.sm", "clocks.current.graphics", "pclk"});
  const auto temperature = table.column({"temperature.gpu", "gtemp"});
  const auto busy = table.column({"utilization.gpu", "sm"});
  const auto memory = table.column({"memory.used", "fb"});
  for (const Row& row : table.rows) {
    builder.timeline.log.push_back(
        {std::string(cell(row, gpu)), seconds_of(std::string(cell(row, time))),
         numbers.read(cell(row, power)), numbers.read(cell(row, clock), true),
         numbers.read(cell(row, temperature)), numbers.read(cell(row, busy)),
         numbers.read(cell(row, memory), true), throttle_reasons(table, row)});
    if (name && builder.timeline.devices.empty())
      builder.timeline.devices.push_back({.name = row[*name]});
  }
}

}  // namespace ridgeline::tables
