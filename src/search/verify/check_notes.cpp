#include "search/verify/check_notes.h"

#include <filesystem>
#include <fstream>
#include <set>

#include "base/lists.h"
#include "search/tune/notes_json.h"

namespace ridgeline {
namespace {

std::vector<std::string> checked_stems(const std::string& spool) {
  std::vector<std::string> stems;
  for (std::filesystem::path path : std::filesystem::directory_iterator(spool)) {
    if (path.extension() == ".check") stems.push_back(path.replace_extension());
  }
  return stems;
}

std::vector<NotedStep> read_steps(const std::string& path) {
  std::vector<NotedStep> steps;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    NotedStep step;
    const bool is_whole = read_members(line, [&](std::string_view key, JsonCursor& json) {
      step[unescape(key).text] = read_list(json, read_number);
    });
    if (is_whole) steps.push_back(std::move(step));  // a process may be ended as it writes
  }
  return steps;
}

}  // namespace

double CheckNotes::items() const {
  return sum_over(steps, [](const NotedStep& step) { return step.at("items").front(); });
}

std::pair<size_t, size_t> check_progress(const std::string& spool) {
  size_t running = 0;
  size_t at_limit = 0;
  for (const std::string& stem : checked_stems(spool)) {
    read_members(read_text(stem + ".check"), [&](std::string_view key, JsonCursor& json) {
      const std::string_view value = json.value();
      running += static_cast<size_t>(key == "ended" && value == "running");
      at_limit += static_cast<size_t>(key == "ended" && value == "limit");
    });
  }
  return {running + at_limit, at_limit};
}

std::vector<CheckNotes> read_check_notes(const std::string& spool) {
  std::vector<CheckNotes> all;
  for (const std::string& stem : checked_stems(spool)) {
    CheckNotes notes{.steps = read_steps(stem + ".steps")};
    read_members(read_text(stem + ".check"), [&](std::string_view key, JsonCursor& json) {
      if (key == "planned_rates") {
        notes.planned_rates = read_list(json, read_number);
        return;
      }
      const std::string value = read_string(json);
      if (key == "precision") notes.precision = value;
      if (key == "ended") notes.has_exited = value == "exit";
      if (key == "trains") notes.trains = value == "true";
      if (key == "compiles") notes.compiles = value == "true";
      if (key == "rank") notes.rank = std::stod(value);
      if (key == "began_s") notes.began_s = std::stod(value);
    });
    if (!notes.steps.empty()) all.push_back(std::move(notes));
  }
  std::ranges::sort(all, {}, [](const CheckNotes& of) { return std::pair(of.rank, of.began_s); });
  return all;
}

std::vector<CodeLine> read_lines_not_run(const std::string& spool) {
  std::set<CodeLine> edited;
  std::set<CodeLine> run;
  std::ifstream file(spool + "/lines");
  for (std::string entry; std::getline(file, entry);) {
    const size_t colon = entry.rfind(':');
    if (colon == std::string::npos) continue;
    (entry[0] == '+' ? edited : run)
        .insert({entry.substr(1, colon - 1), std::strtoul(&entry[colon + 1], nullptr, 10)});
  }
  std::vector<CodeLine> rest;
  std::ranges::set_difference(edited, run, std::back_inserter(rest));
  return rest;
}

}  // namespace ridgeline
