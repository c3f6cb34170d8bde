#include "capture/record/live_folder.h"

#include <fmt/core.h>

#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>

#include "base/io/output_file.h"
#include "capture/record/spool.h"
#include "decode/ranks/rank_files.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

namespace fs = std::filesystem;

constexpr double kUnreachableS = 15;
constexpr size_t kMaxJudges = 16;

std::set<std::string> node_files_in(const fs::path& folder) {
  std::set<std::string> names;
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, absent)) {
    const std::string name = entry.path().filename().string();
    if (name.starts_with("node") && name.ends_with(".json")) names.insert(name);
  }
  return names;
}

}  // namespace

LiveFolder::LiveFolder(const std::string& output) : path_(output + "/" + kLiveFolder) {}

std::string LiveFolder::path_for(const std::string& name) const {
  fs::create_directories(path_);
  return path_ + "/" + name;
}

void LiveFolder::copy_steps(const std::string& log, int rank) {
  std::ifstream from(log);
  if (!from) return;
  auto& [source, offset] = copied_[rank];
  if (std::exchange(source, log) != log) offset = 0;  // the rank has been started again
  std::ostringstream added;
  added << from.seekg(offset).rdbuf();
  if (added.view().empty()) return;
  const std::string path = path_for(fmt::format("steps{}.jsonl", rank));
  std::ofstream to(path, offset == 0 ? std::ios::trunc : std::ios::in);
  if (!(to.seekp(offset) << added.view() << std::flush))
    cannot_write(path, {errno, std::generic_category()});
  offset += std::ssize(added.view());
}

void LiveFolder::publish(std::span<const RankState> own) {
  const std::string name = fmt::format("node{}.json", own[0].rank);
  write_file(path_for(name), rank_states_file(own, false));
  if (!own_name_.empty() && own_name_ != name) fs::remove(path_for(own_name_));
  own_name_ = name;
}

void LiveFolder::withdraw() {
  if (own_name_.empty()) return;
  fs::remove(path_for(std::exchange(own_name_, "")));
  std::error_code has_other_files;
  fs::remove(path_, has_other_files);
}

std::optional<std::vector<RankState>> LiveFolder::read_other_nodes(double now_s) {
  const std::set<std::string> names = node_files_in(path_);
  // Of many nodes two read the rest, so that one is left if the other is the culprit.
  if (names.size() > kMaxJudges && own_name_ != *names.begin() && own_name_ != *names.rbegin())
    return std::nullopt;
  std::vector<RankState> states;
  for (const std::string& name : names) {
    if (name == own_name_) continue;
    Node& node = nodes_[name];
    try {
      if (std::string text = read_padded(path_ + "/" + name); text != node.text)
        node = {text, parse_rank_states(without_padding(text)).states, now_s};
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): on NFS it may be replaced as we read
    }
    for (RankState state : node.states) {
      const double age_s = now_s - node.changed_at_s;
      if (state.has_ended() || age_s > kUnreachableS) state.still_s += age_s;
      if (!state.has_ended() && age_s > kUnreachableS) {
        state.condition = RankState::Condition::kUnreachable;
        state.has_old_frames = true;
      }
      states.push_back(std::move(state));
    }
  }
  return states;
}

void LiveFolder::save_hang(const std::vector<RankState>* states) {
  if (states != nullptr) {
    write_file(path_for(kHangFile), rank_states_file(*states, true));
  } else if (has_hang_) {
    fs::remove(path_for(kHangFile));
    std::error_code has_other_files;
    fs::remove(path_, has_other_files);
  }
  has_hang_ = states != nullptr;
}

std::string LiveFolder::hang_file() const { return has_hang_ ? path_ + "/" + kHangFile : ""; }

bool awaits_other_nodes(const std::string& output) {
  constexpr std::chrono::seconds kRecent{60};
  const fs::path live = fs::path(output) / kLiveFolder;
  std::error_code fault;
  if (std::distance(fs::directory_iterator(output, fault), {}) != 1) return false;
  return std::ranges::any_of(node_files_in(live), [&](const std::string& name) {
    return fs::last_write_time(live / name, fault) > fs::file_time_type::clock::now() - kRecent;
  });
}

}  // namespace ridgeline
