#include "capture/record/processes.h"

#include <unistd.h>

#include <charconv>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "base/text.h"

namespace ridgeline {
namespace {

double number_at(const std::vector<std::string_view>& words, size_t place) {
  double number = 0;
  if (place < words.size()) std::from_chars(words[place].begin(), words[place].end(), number);
  return number;
}

}  // namespace

std::string read_proc(int pid, const std::string& name) {
  std::ostringstream text;
  text << std::ifstream("/proc/" + std::to_string(pid) + "/" + name).rdbuf();
  return std::move(text).str();
}

std::optional<ProcessStatus> read_process(int pid) {
  const std::string text = read_proc(pid, "stat");
  const size_t open = text.find('(');
  const size_t close = text.rfind(") ");
  if (close == std::string::npos || open > close) return std::nullopt;
  const std::vector<std::string_view> words = split(std::string_view(text).substr(close + 2), ' ');
  double ticks = 0;
  for (size_t place = 11; place < 15; ++place) ticks += number_at(words, place);
  return ProcessStatus{pid, static_cast<int>(number_at(words, 1)),
                       text.substr(open + 1, close - open - 1), text[close + 2],
                       ticks / static_cast<double>(sysconf(_SC_CLK_TCK))};
}

Processes read_processes() {
  Processes all;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    const std::string name = entry.path().filename().string();
    if (!is_digit(name[0])) continue;
    if (const auto status = read_process(std::stoi(name))) all[status->pid] = *status;
  }
  return all;
}

std::vector<int> family_of(int pid, const Processes& all) {
  std::vector<int> family{pid};
  for (size_t i = 0; i < family.size(); ++i) {
    for (const auto& [other, status] : all) {
      if (status.parent == family[i] && other != pid) family.push_back(other);
    }
  }
  return family;
}

std::optional<std::string> variable_of(int pid, const std::string& name) {
  const std::string settings = read_proc(pid, "environ");
  for (const std::string_view setting : split(settings, '\0')) {
    if (setting.starts_with(name + "=")) return std::string(setting.substr(name.size() + 1));
  }
  return std::nullopt;
}

ProcessActivity activity_of(int pid, const Processes& all) {
  ProcessActivity activity;
  for (const int member : family_of(pid, all)) {
    if (!all.contains(member)) continue;
    const std::string schedule = read_proc(member, "schedstat");
    activity.cpu_s += all.at(member).cpu_s + number_at(split(schedule, ' '), 1) / 1e9;
    const std::string counts = read_proc(member, "io");
    for (const std::string_view line : split(counts, '\n')) {
      if (line.starts_with("rchar") || line.starts_with("wchar"))
        activity.io_bytes += number_at(split(line, ' '), 1);
    }
  }
  return activity;
}

}  // namespace ridgeline
