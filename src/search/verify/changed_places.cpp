#include "search/verify/changed_places.h"

#include <cmath>
#include <filesystem>
#include <fstream>
#include <map>

#include "base/numbers.h"
#include "base/text.h"

namespace ridgeline {
namespace {

namespace fs = std::filesystem;

constexpr double kMinShare = 0.02;   // of the step, or of the peak
constexpr double kMinChange = 0.25;  // of the place's own cost, which is sampled

/// The text of a line in one version, or its number if the file is a library's.
std::string text_at(const std::string& file, size_t line, const JobVersion& version) {
  fs::path path = file;
  std::error_code absent;
  if (!version.folder.empty()) {
    const fs::path own =
        fs::path(version.folder) / "files" / fs::relative(file, version.root, absent);
    if (fs::is_regular_file(own, absent)) path = own;
  }
  std::ifstream source(path);
  std::string text;
  for (size_t read = 0; read < line; ++read) {
    if (!std::getline(source, text)) return std::to_string(line);
  }
  return std::string(trimmed(text));
}

class Places {
 public:
  void add(bool is_after, const std::string& key, const ChangedPlace& place, double ms,
           double mib) {
    ChangedPlace& entry = places_.try_emplace(key, place).first->second;
    (is_after ? entry.after_ms : entry.before_ms) += ms;
    (is_after ? entry.after_mib : entry.before_mib) += mib;
    if (is_after) entry.line = place.line;
    entry.is_removed = !is_after;
  }

  std::vector<ChangedPlace> changed(double step_ms, double peak_mib) const {
    const auto weight_of = [](double before, double after, double whole) {
      const double change = std::abs(after - before);
      return change > kMinChange * std::min(before, after) ? share(change, whole) : 0;
    };
    const auto weight = [&](const ChangedPlace& of) {
      return std::max(weight_of(of.before_ms, of.after_ms, step_ms),
                      weight_of(of.before_mib, of.after_mib, peak_mib));
    };
    std::vector<ChangedPlace> list;
    for (const auto& [key, place] : places_) {
      if (weight(place) > kMinShare) list.push_back(place);
    }
    std::ranges::stable_sort(list, std::greater(), weight);
    return list;
  }

 private:
  std::map<std::string, ChangedPlace> places_;
};

}  // namespace

void find_changed_places(const Report& before, const Report& after, const JobVersion& base,
                         Verification& verification) {
  Places modules;
  Places gpu_lines;
  Places host_lines;
  for (const Report* report : {&before, &after}) {
    const bool is_after = report == &after;
    const auto add_line = [&](Places& places, const ChangedPlace& at, double ms, double mib) {
      const std::string text = text_at(at.file, at.line, is_after ? JobVersion() : base);
      places.add(is_after, at.file + '\n' + at.name + '\n' + text, at, ms, mib);
    };
    for (const ModuleRow& row : report->modules)
      modules.add(is_after, row.path, {row.path}, row.gpu_ms, row.activations_mib);
    for (const SourceRow& row : report->sources)
      add_line(gpu_lines, {row.function, row.file, row.line}, row.gpu_ms, row.activations_mib);
    for (const HostFunction& function : report->host) {
      for (const HostLine& line : function.lines)
        add_line(host_lines, {function.function, function.file, line.line}, line.own_ms, 0);
    }
  }
  verification.base_peak_mib = before.memory.peak_mib;
  verification.peak_mib = after.memory.peak_mib;
  const double step_ms = std::max(before.step.real_ms, after.step.real_ms);
  const double peak_mib = std::max(before.memory.peak_mib, after.memory.peak_mib).value_or(0);
  verification.modules = modules.changed(step_ms, peak_mib);
  verification.gpu_lines = gpu_lines.changed(step_ms, peak_mib);
  verification.host_lines = host_lines.changed(step_ms, peak_mib);
}

}  // namespace ridgeline
