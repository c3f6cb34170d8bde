#include "report/auxiliary_inputs.h"

#include <fmt/core.h>

#include <cctype>
#include <set>

#include "base/demangle.h"
#include "base/lists.h"
#include "base/numbers.h"
#include "base/text.h"
#include "base/units.h"
#include "decode/timeline/lookup.h"
#include "job/basis.h"
#include "job/ops/kernel_names.h"
#include "machine/hardware/catalogue.h"
#include "report/diagnoses/gpu_faults.h"
#include "report/framework_advice.h"
#include "report/kernel_rules/utilisation.h"
#include "report/kernels.h"
#include "report/logs.h"
#include "report/out_of_memory.h"
#include "report/snapshot.h"
#include "report/warnings.h"

namespace ridgeline {
namespace {

std::multiset<std::string> words_of(std::string_view name) {
  std::multiset<std::string> words;
  std::string word;
  for (const char c : demangled(name) + " ") {
    if (std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_') {
      word += c;
    } else if (!word.empty()) {
      // "4ul" in one tool is "4" in another.
      words.insert(is_digit(word[0]) ? word.substr(0, word.find_first_not_of("0123456789"))
                   : word == "true"  ? "1"
                   : word == "false" ? "0"
                                     : word);
      word.clear();
    }
  }
  return words;
}

/// Each tool shortens templates and namespaces in its own way. Of the kernels with the same
/// function, the match is the one that holds most of the counted one's words, and then fewest
/// others.
KernelRow* match(const KernelRow& counted, std::multimap<std::string, KernelRow*>& by_function) {
  const std::multiset<std::string> words = words_of(counted.name);
  const auto [first, last] = by_function.equal_range(function_name(counted.name));
  if (std::distance(first, last) > 1 && words.size() <= 1) return nullptr;
  KernelRow* best = nullptr;
  std::pair<size_t, ptrdiff_t> best_score;
  for (auto candidate = first; candidate != last; ++candidate) {
    const std::multiset<std::string> others = words_of(candidate->second->name);
    std::vector<std::string> shared;
    std::set_intersection(words.begin(), words.end(), others.begin(), others.end(),
                          std::back_inserter(shared));
    const std::pair score(shared.size(), -std::ssize(others));
    const bool is_same_kind =
        counted.short_name == candidate->second->short_name || !contains(counted.short_name, "<");
    if (is_same_kind && (best == nullptr || score > best_score))
      std::tie(best, best_score) = std::pair(candidate->second, score);
  }
  return best;
}

Verdict judge_counted(const std::vector<KernelRow>& rows, double total_us) {
  std::map<std::string, double> time_us;
  double saving_us = 0;
  for (const KernelRow& row : rows) {
    const std::string limit = row.inside ? row.inside->limit : "";
    time_us[is_one_of(limit, {"hbm", "l2", "l1"}) ? "memory" : limit] += row.time_us;
    saving_us += row.findings.empty() ? 0 : row.time_us * row.findings[0].saving_fraction;
  }
  std::string reason =
      format_count(static_cast<double>(rows.size()), "kernel") +
      (total_us > 0 ? ", " + format_ms(total_us / 1e3) + " in all." : ", with no times.");
  if (total_us > 0 && time_us[""] < total_us) {
    reason += saving_us > 0 ? fmt::format(" Fixing the top problem in each would save about {}.",
                                          format_percent(saving_us / total_us))
                            : " No problem was found.";
  }
  for (const char* bound : {"memory", "compute"}) {
    if (time_us[bound] > total_us / 2) return {bound, reason};
  }
  return {"unknown", reason};
}

}  // namespace

void AuxiliaryInputs::add(const Timeline& file) {
  if (path_.empty()) path_ = file.path;
  if (device_name_.empty() && !file.devices.empty()) device_name_ = file.devices[0].name;
  for (const Counters& launch : file.counters) launches_[launch.name].push_back(launch);
  append(logs_, summarise_log(file.log));
  append(samples_, file.log);
  if (file.snapshot && snapshot_)
    warnings_.push_back(
        {"skipped-file", 1,
         "Skipped " + file.path + ": a report has one memory snapshot. Give it alone."});
  if (!snapshot_) snapshot_ = file.snapshot;
  if (file.crash && !crash_) {
    crash_ = explain_crash(*file.crash);
    reword_for_framework(*file.crash, *crash_);
  }
  for (const Severity severity : {Severity::kLost, Severity::kRepaired}) {
    for (const Note& warning : reading_warnings(file, severity))
      warnings_.push_back({warning.id, warning.count, file.path + ": " + warning.message});
  }
  if (file.counters.empty()) return;
  if (!any_in(file.counters,
              [](const Counters& launch) { return KernelUtilisation(launch).is_counted; })) {
    warnings_.push_back(
        {"no-counters", 1,
         file.path + (is_from_amd(file) ? ": ridgeline does not analyse the counters of AMD GPUs. "
                                          "Use AMD's rocprof-compute."
                                        : ": it lacks the counters that the analysis needs. Record "
                                          "with: ncu --set full --csv --page raw")});
  } else if (!any_in(file.counters,
                     [](const Counters& launch) { return launch.reductions >= 0; })) {
    warnings_.push_back({"few-counters", 1,
                         file.path + ": it lacks the counters for some checks. To get them all, "
                                     "record with: ncu --set full --csv --page raw"});
  }
}

std::vector<KernelRow> AuxiliaryInputs::kernel_rows() const {
  std::vector<KernelRow> rows;
  for (const auto& [name, launches] : launches_) {
    const double calls = sum_over(launches, [](const Counters& launch) { return launch.calls; });
    const double time_ns = sum_over(launches, [](const Counters& launch) {
      return launch.calls * known_or(launch.time_ns, 0);
    });
    rows.push_back({{name, static_cast<uint64_t>(std::min(calls, 1e18)), time_ns / kNsPerUs},
                    short_kernel_name(name),
                    std::string(class_name(kernel_traits(name).op_class))});
    judge_kernel(launches, rows.back());
  }
  std::stable_sort(rows.begin(), rows.end(),
                   [](auto& a, auto& b) { return a.time_us > b.time_us; });
  return rows;
}

void AuxiliaryInputs::describe_alone(Report& report) const {
  const std::optional<Gpu> gpu =
      device_name_.empty() ? std::nullopt : match_gpu({.name = device_name_});
  report = {.path = path_,
            .device_name = device_name_,
            .gpu = gpu ? gpu->name : "",
            .step = {.source = "none"},
            .basis = name_of(Basis::kModelled),
            .diagnoses = find_gpu_faults(samples_, 0),
            .warnings = warnings_,
            .kernels = kernel_rows(),
            .logs = logs_,
            .out_of_memory = crash_};
  for (const KernelRow& row : report.kernels) {
    report.totals.kernels += row.calls;
    report.totals.kernel_time_us += row.time_us;
  }
  report.totals.gpu_busy_us = report.totals.gpu_span_us = report.totals.kernel_time_us;
  report.verdict =
      report.kernels.empty()
          ? Verdict{"unknown", crash_ ? "The job ran out of memory." : describe_logs(logs_)}
          : judge_counted(report.kernels, report.totals.kernel_time_us);
  if (snapshot_) report.verdict.reason = describe_snapshot(*snapshot_, report);
}

void AuxiliaryInputs::join_to(Report& report) const {
  report.logs = logs_;
  report.out_of_memory = crash_;
  append(report.warnings, warnings_);
  append(report.diagnoses, find_gpu_faults(samples_, report.real_time.compute_ms));
  std::ranges::stable_sort(report.diagnoses, std::greater(), &Diagnosis::cost_ms);
  if (snapshot_) describe_snapshot(*snapshot_, report);
  if (launches_.empty()) return;
  std::multimap<std::string, KernelRow*> by_function;
  for (KernelRow& row : report.kernels) by_function.emplace(function_name(row.name), &row);
  uint64_t strangers = 0;
  for (const KernelRow& counted : kernel_rows()) {
    if (counted.inside->limit.empty()) continue;
    KernelRow* row = match(counted, by_function);
    strangers += row == nullptr ? 1 : 0;
    if (row == nullptr || (row->inside && !row->inside->limit.empty())) continue;
    row->inside = counted.inside;
    row->findings = counted.findings;
    price_findings(report, *row);
  }
  if (report.verdict.bound == "unknown" &&
      report.real_time.other_kernels_ms > report.real_time.total_ms() / 2) {
    const Verdict counted = judge_counted(report.kernels, report.totals.kernel_time_us);
    if (counted.bound != "unknown")
      report.verdict = {counted.bound,
                        "Counters show that this limits the kernels that take most of the time."};
  }
  std::erase_if(report.warnings, [](const Note& warning) { return warning.id == "no-shapes"; });
  if (strangers > 0)
    report.warnings.push_back({"unmatched-kernels", strangers,
                               "Some kernels in the counters do not match exactly one kernel in "
                               "the trace. Report on the counters alone to see them."});
}

}  // namespace ridgeline
