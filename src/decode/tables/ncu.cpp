// Nsight Compute's CSV. The raw page has a row for each launch, and the details page one for each
// metric or rule of a launch.

#include <cmath>
#include <set>
#include <unordered_map>

#include "decode/tables/readers.h"

namespace ridgeline::tables {
namespace {

using Member = double Counters::*;

const std::unordered_map<std::string, Member>& members() {
  static const auto by_name = [] {
    std::unordered_map<std::string, Member> map;
    const auto add = [&](Member member, std::string metric, const char* label) {
      if (const size_t at = metric.find('%'); at != std::string::npos)
        metric = metric.substr(0, at) + ".avg.pct_of_peak_sustained_" +
                 (metric.back() == 'E' ? "elapsed" : "active");
      map[lower_case(metric)] = member;
      if (*label != '\0') map[lower_case(label)] = member;
    };
#define COUNTER(member, metric, label) add(&Counters::member, metric, label);
#include "decode/timeline/counters.def"
#undef COUNTER
    add(&Counters::hbm_use, "dram__throughput%E", "SOL DRAM");
    add(&Counters::sm_use, "SM [%]", "Compute (SM) [%]");
    add(&Counters::tensor_use, "sm__pipe_tensor_cycles_active%A", "");
    add(&Counters::fp64_use, "sm__pipe_fp64_cycles_active%A", "");
    return map;
  }();
  return by_name;
}

/// A launch has one duration, whichever way it is rolled up.
bool is_time(std::string_view name) {
  return is_one_of(
      name, {"duration", "gpu__time_duration", "gpu__time_duration.sum", "gpu__time_duration.avg",
             "gpu__time_duration.min", "gpu__time_duration.max"});
}

/// False if the metric is one that we use, and its cell is neither a number nor marked as absent.
bool set_metric(Counters& launch, std::string_view metric, std::string_view unit,
                std::string_view text, const Numbers& numbers) {
  constexpr std::string_view kStall = "smsp__average_warps_issue_stalled_";
  constexpr std::string_view kStallEnd = "_per_issue_active.ratio";
  if (text.empty() || text.starts_with('(')) return true;  // a grid's three sizes
  const auto is_read = [&](double value) {
    return !std::isnan(value) || contains_any(lower_case(text), {"n/a", "nan", "inf", "no data"});
  };
  const std::string name = lower_case(metric);
  if (is_time(name)) {
    if (const std::optional<int64_t> ns = numbers.read_ns(text, unit); ns >= 0)
      launch.time_ns = static_cast<double>(*ns);
  } else if (name.starts_with(kStall) && name.ends_with(kStallEnd) &&
             name.size() > kStall.size() + kStallEnd.size()) {
    const double cycles = numbers.read(text);
    if (cycles > 0)
      launch.stalls.emplace_back(
          name.substr(kStall.size(), name.size() - kStall.size() - kStallEnd.size()), cycles);
    return is_read(cycles);
  } else if (const auto member = members().find(name); member != members().end()) {
    if (name == "memory throughput" && unit == "%") return true;  // the label has two meanings
    const bool is_whole =
        unit_scale(unit) == 1 &&
        (name.ends_with(".sum") || name.starts_with("launch__") || name.ends_with(" size"));
    const double value = numbers.read(text, is_whole) * unit_scale(unit);
    // Where one is over the whole time and another over the active time, the whole is the smaller.
    if (value >= 0) launch.*member->second = std::fmin(launch.*member->second, value);
    return is_read(value);
  }
  return true;
}

/// The number that ends just before some words.
double number_before(std::string_view text, std::string_view words, const Numbers& numbers) {
  const size_t end = text.find(words);
  if (end == std::string_view::npos || end == 0) return kNotCounted;
  const size_t start = text.find_last_of(" (", end - 1) + 1;
  return numbers.read(text.substr(start, end - start), true);
}

/// The details page gives some counters only in the words of its rules.
void read_rule(Counters& launch, std::string_view text, const Numbers& numbers) {
  const auto take = [&](double& counter, std::string_view words) {
    counter = std::fmin(counter, number_before(text, words, numbers));
  };
  take(launch.excess_sectors, " excessive sectors");
  take(launch.excess_wavefronts, " excessive wavefronts");
  if (contains(text, " excessive sectors")) take(launch.global_sectors, " sectors).");
  if (contains(text, " excessive wavefronts")) take(launch.shared_wavefronts, " wavefronts).");
  if (text.starts_with("FP64 is the highest-utilized"))
    launch.fp64_use = number_before(text, "%)", numbers) / 100;
  if (text.starts_with("Tensor") && contains(text, "is the highest-utilized"))
    launch.tensor_use = number_before(text, "%)", numbers) / 100;
  if (!contains(text, " cycles being stalled")) return;
  for (const auto& [words, reason] :
       {std::pair{"dependency on a L1TEX", "long_scoreboard"},
        {"local and global (LG)", "lg_throttle"},
        {"dependency on a MIO", "short_scoreboard"},
        {"MIO (memory input/output) instruction queue", "mio_throttle"},
        {"CTA barrier", "barrier"},
        {"execution pipe", "math_pipe_throttle"},
        {"fixed latency", "wait"}}) {
    const double cycles =
        contains(text, words) ? number_before(text, " cycles being stalled", numbers) : 0;
    if (cycles > 0) return void(launch.stalls.emplace_back(reason, cycles));
  }
}

/// "(128, 2, 1)"
double volume(std::string_view text) {
  if (!text.starts_with('(')) return kNotCounted;
  double product = 1;
  for (const std::string_view size : split(text.substr(1), ','))
    product *= std::strtod(std::string(size).c_str(), nullptr);
  return product > 0 && product < 1e30 ? product : kNotCounted;
}

class NcuReader {
 public:
  NcuReader(const Table& table, Timeline& timeline)
      : table_(table), numbers_(table), timeline_(timeline) {}

  void read_raw() {
    const Row* units = nullptr;
    const std::optional<size_t> device =
        table_.column({"device__attribute_display_name", "Device Name"});
    for (const Row& row : table_.rows) {
      if (cell(row, name_).empty()) {
        units = &row;
        continue;
      }
      Counters& launch = open(row);
      for (size_t i = 0; i < row.size(); ++i) {
        const Heading& heading = table_.headings[i];
        set(launch, heading.name, units == nullptr ? heading.unit : (*units)[i], row[i]);
      }
      if (timeline_.devices.empty() && device) timeline_.devices.push_back({.name = row[*device]});
    }
  }

  void read_details() {
    const auto id = table_.column({"ID"});
    const auto process = table_.column({"Process ID"});
    const auto section = table_.column({"Section Name"});
    const auto metric = table_.column({"Metric Name"});
    const auto unit = table_.column({"Metric Unit"});
    const auto value = table_.column({"Metric Value", "Average"});
    const auto rule = table_.column({"Rule Description"});
    // By id, as a spreadsheet may have sorted the rows. A metric that comes again is a joined
    // file's.
    std::map<std::tuple<std::string_view, std::string_view, std::string_view>, size_t> launches;
    std::set<std::tuple<size_t, std::string_view, std::string_view>> seen;
    for (const Row& row : table_.rows) {
      if (cell(row, name_).empty()) {
        timeline_.defects.add(Defect::kBrokenRow);
        continue;
      }
      const auto [launch, is_new] =
          launches.try_emplace({cell(row, process), cell(row, id), cell(row, name_)});
      const std::string name(cell(row, metric));
      if (is_new || (!name.empty() &&
                     seen.contains({launch->second, cell(row, section), cell(row, metric)}) &&
                     is_duration(name))) {
        launch->second = timeline_.counters.size();
        open(row);
      }
      seen.insert({launch->second, cell(row, section), cell(row, metric)});
      Counters& counters = timeline_.counters[launch->second];
      set(counters, name, cell(row, unit), cell(row, value));
      read_rule(counters, cell(row, rule), numbers_);
    }
  }

 private:
  static bool is_duration(std::string_view metric) {
    const std::string name = lower_case(metric);
    return name == "dram frequency" || (name != "duration" && is_time(name));
  }

  void set(Counters& launch, std::string_view metric, std::string_view unit,
           std::string_view text) {
    if (!set_metric(launch, metric, unit, text, numbers_))
      timeline_.defects.add(Defect::kUnreadableCell);
  }

  Counters& open(const Row& row) {
    Counters& launch = timeline_.counters.emplace_back(Counters{std::string(cell(row, name_))});
    repair_utf8(launch.name);
    launch.blocks = volume(cell(row, grid_));
    launch.block_threads = volume(cell(row, block_));
    if (const double calls = numbers_.read(cell(row, calls_), true); calls >= 1 && calls < 1e15)
      launch.calls = calls;
    return launch;
  }

  const Table& table_;
  const Numbers numbers_;
  Timeline& timeline_;
  const std::optional<size_t> name_ = table_.column({"Kernel Name", "Function Name"});
  const std::optional<size_t> grid_ = table_.column({"Grid Size"});
  const std::optional<size_t> block_ = table_.column({"Block Size"});
  const std::optional<size_t> calls_ = table_.column({"Invocations"});
};

}  // namespace

bool is_ncu(const Table& table) {
  return table.has({"Kernel Name", "Function Name"}) &&
         table.has({"ID", "Process ID", "Metric Name"});
}

void read_ncu(const Table& table, TimelineBuilder& builder) {
  Timeline& timeline = builder.timeline;
  const size_t first = timeline.counters.size();
  NcuReader reader(table, timeline);
  table.has({"Metric Name"}) ? reader.read_details() : reader.read_raw();
  for (const Counters& launch : std::span(timeline.counters).subspan(first)) {
    if (std::isnan(launch.time_ns)) timeline.defects.add(Defect::kNoDuration);
  }
}

}  // namespace ridgeline::tables
