#include "base/io/scratch.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <vector>

#include "base/io/output_file.h"
#include "ridgeline/error.h"

namespace ridgeline {

namespace fs = std::filesystem;

namespace {

/// It follows no link and enters no other filesystem, and a folder's mode does not stop it.
void remove_tree(const fs::path& path, dev_t device) {
  struct stat status {};
  if (lstat(path.c_str(), &status) < 0) return;
  std::error_code ignored;
  if (S_ISDIR(status.st_mode)) {
    if (status.st_dev != device) return;
    chmod(path.c_str(), S_IRWXU);
    std::vector<fs::path> entries;
    for (fs::directory_iterator at(path, ignored); at != end(at); at.increment(ignored))
      entries.push_back(*at);
    for (const fs::path& entry : entries) remove_tree(entry, device);
  }
  fs::remove(path, ignored);
}

void remove_scratch(const fs::path& path) {
  struct stat status {};
  if (lstat(path.c_str(), &status) == 0) remove_tree(path, status.st_dev);
}

/// The file that is locked for as long as its folder is in use. Its name holds the host's, since a
/// shared filesystem may keep each host's locks apart.
std::string lock_name() {
  utsname host{};
  uname(&host);
  return std::string("in-use-by-ridgeline-on-") + host.nodename;
}

void remove_abandoned(const fs::path& place) {
  std::error_code ignored;
  for (fs::directory_iterator at(place, ignored); at != end(at); at.increment(ignored)) {
    const fs::path& path = at->path();
    struct stat status {};
    if (!path.filename().string().starts_with("ridgeline-") || lstat(path.c_str(), &status) < 0 ||
        !S_ISDIR(status.st_mode) || status.st_uid != geteuid())
      continue;
    const Descriptor lock(open((path / lock_name()).c_str(), O_RDWR | O_CLOEXEC));
    std::string own_path;  // a copy that someone has made of it is theirs
    std::getline(std::ifstream(path / lock_name()), own_path);
    if (lock && own_path == path && flock(*lock, LOCK_EX | LOCK_NB) == 0) remove_scratch(path);
  }
}

}  // namespace

Scratch::Scratch(Removal removal, const std::string& place) {
  std::error_code fault;
  const fs::path parent =
      fs::canonical(place.empty() ? fs::temp_directory_path(fault) : fs::path(place), fault);
  path_ = (parent / "ridgeline-XXXXXX").string();
  if (fault || mkdtemp(path_.data()) == nullptr) {
    throw Error(place.empty() ? "cannot make a temporary folder. Set TMPDIR to a writable one."
                              : "cannot make a folder in " + place + ".");
  }
  if (removal == Removal::kOnDestruction) return;
  remove_abandoned(parent);
  hire_janitor();
}

void Scratch::hire_janitor() {
  const std::string lock = path_ + "/" + lock_name();
  lock_ = Descriptor(open(lock.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (flock(*lock_, LOCK_EX) == 0) std::ofstream(lock) << path_;
  auto ends = Channel::pair();
  janitor_ = fork_to("janitor", [&] {
    setsid();
    close_all_but(ends.second.descriptor());
    ends.second.receive();
    remove_scratch(path_);
  });
  lifeline_ = std::move(ends.first);
}

Scratch::~Scratch() {
  lock_ = Descriptor();  // NFS would keep a file that is open
  remove_scratch(path_);
  if (janitor_ == 0) return;
  kill(janitor_, SIGKILL);
  waitpid(janitor_, nullptr, 0);
}

std::string Scratch::folder(const std::string& name) const {
  const fs::path path = fs::path(path_) / name;
  fs::create_directories(path);
  return path.string();
}

std::string Scratch::unpack(const embedded::File& file, const std::string& subfolder) const {
  const fs::path inside = fs::path(subfolder) / file.path;
  std::string path = (folder(inside.parent_path().string()) / inside.filename()).string();
  write_file(path, file.text);
  return path;
}

}  // namespace ridgeline
