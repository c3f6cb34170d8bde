#include "capture/isolation/mounts.h"

#include <fstream>
#include <map>
#include <set>

#include "base/text.h"

namespace ridgeline::isolation {
namespace {

/// A space, a tab, a newline or a backslash is written as a backslash and three octal digits.
std::string unescaped(std::string_view text) {
  std::string plain;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] != '\\') {
      plain += text[at];
    } else {
      plain += static_cast<char>(std::stoi(std::string(text.substr(at + 1, 3)), nullptr, 8));
      at += 3;
    }
  }
  return plain;
}

struct Listed {
  Mount mount;
  std::string id;
  std::string parent;
  int depth = 0;
};

/// A line is "ID PARENT DEVICE ROOT PATH OPTIONS [TAG...] - TYPE SOURCE OPTIONS".
std::vector<Listed> listed_mounts() {
  std::vector<Listed> listed;
  std::ifstream file("/proc/self/mountinfo");
  for (std::string line; std::getline(file, line);) {
    const std::vector<std::string_view> fields = split(line, ' ');
    const auto dash = std::find(fields.begin(), fields.end(), "-");
    if (dash - fields.begin() < 6 || fields.end() - dash < 2) continue;
    listed.push_back({{unescaped(fields[4]), std::string(dash[1]), fields[5].starts_with("rw")},
                      std::string(fields[0]),
                      std::string(fields[1])});
  }
  return listed;
}

}  // namespace

bool Mount::needs_cover() const {
  return is_writable && !is_one_of(type, {"autofs", "binfmt_misc", "bpf", "cgroup", "cgroup2",
                                          "debugfs", "devpts", "devtmpfs", "hugetlbfs", "mqueue",
                                          "nsfs", "proc", "rpc_pipefs", "sysfs", "tracefs"});
}

std::vector<Mount> visible_mounts() {
  // From the root down. A mount shows if it lies on the one that shows at its path so far.
  std::vector<Listed> listed = listed_mounts();
  std::map<std::string, std::string> parents;
  for (const Listed& one : listed) parents[one.id] = one.parent;
  for (Listed& one : listed) {
    for (std::string id = one.id; parents.contains(id) && parents[id] != id; id = parents[id])
      ++one.depth;
  }
  std::stable_sort(listed.begin(), listed.end(), [](const Listed& a, const Listed& b) {
    return std::tie(a.mount.path, a.depth) < std::tie(b.mount.path, b.depth);
  });
  std::vector<const Listed*> shown;
  for (const Listed& one : listed) {
    const auto under = std::find_if(shown.rbegin(), shown.rend(), [&](const Listed* other) {
      return is_within(one.mount.path, other->mount.path);
    });
    if (under == shown.rend()) {
      shown.push_back(&one);
    } else if ((*under)->id == one.parent || !parents.contains(one.parent)) {
      if ((*under)->mount.path == one.mount.path) shown.pop_back();
      shown.push_back(&one);
    }
  }
  std::vector<Mount> mounts;
  for (const Listed* one : shown) mounts.push_back(one->mount);
  // Inside a chroot, the root may be no mount.
  if (mounts.empty() || mounts[0].path != "/") mounts.insert(mounts.begin(), {"/", "", true});
  return mounts;
}

const Mount& mount_of(const std::string& path, const std::vector<Mount>& mounts) {
  return *std::find_if(mounts.rbegin(), mounts.rend(),
                       [&](const Mount& mount) { return is_within(path, mount.path); });
}

Paths bound_sockets() {
  std::set<std::string> paths;
  std::ifstream file("/proc/net/unix");
  for (std::string line; std::getline(file, line);) {
    const size_t start = line.find(" /");
    if (start != std::string::npos) paths.insert(line.substr(start + 1));
  }
  Paths sockets;
  for (const std::string& path : paths) {
    std::error_code absent;
    if (std::filesystem::is_socket(path, absent)) sockets.push_back(resolved(path));
  }
  return sockets;
}

}  // namespace ridgeline::isolation
