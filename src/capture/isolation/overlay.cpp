#include "capture/isolation/overlay.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <array>
#include <fstream>
#include <map>
#include <set>

#include "base/lists.h"
#include "capture/isolation/mounts.h"
#include "ridgeline/error.h"

namespace ridgeline::isolation {
namespace {

namespace fs = std::filesystem;
using Status = struct stat;

constexpr int kMaxMounts = 1000;             // more would take too long to make
constexpr off_t kMaxCopiedBytes = 32 << 20;  // likewise

/// In the order of their merit. Only the first three can rename an old folder, and they need the
/// real root. `volatile` spares a sync of the whole disk at the end.
constexpr std::array kOverlayOptions{",redirect_dir=on,metacopy=on,xino=auto,index=off,volatile",
                                     ",redirect_dir=on,metacopy=on,xino=auto,index=off",
                                     ",redirect_dir=on", ",userxattr,xino=auto,volatile", ""};

void write_setting(const char* path, const std::string& text) {
  const Descriptor file(open(path, O_WRONLY | O_CLOEXEC));
  check_call(write(*file, text.data(), text.size()), fmt::format("write {}", path));
}

void enter_namespaces() {
  const uid_t user = geteuid();
  const gid_t group = getegid();
  // In a user namespace, root would lose its rights over other users' files.
  check_call(unshare(CLONE_NEWNS | (user == 0 ? 0 : CLONE_NEWUSER)), "make a namespace");
  if (user != 0) {
    write_setting("/proc/self/setgroups", "deny");
    write_setting("/proc/self/uid_map", fmt::format("{0} {0} 1", user));
    write_setting("/proc/self/gid_map", fmt::format("{0} {0} 1", group));
  }
  check_call(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), "make mounts private");
}

/// Those that a remount must repeat, and that an overlay should.
unsigned long mount_flags_of(const std::string& path) {
  struct statvfs facts {};
  statvfs(path.c_str(), &facts);
  static_assert(ST_NOSUID == +MS_NOSUID && ST_NODEV == +MS_NODEV && ST_NOEXEC == +MS_NOEXEC);
  return facts.f_flag & (ST_NOSUID | ST_NODEV | ST_NOEXEC);
}

/// Gives a stand-in the look of the real thing. If it must stay ours, the owner's rights become
/// those that we really have.
void imitate(const std::string& real, const std::string& stand_in) {
  Status status{};
  if (stat(real.c_str(), &status) < 0) return;
  mode_t mode = status.st_mode & ALLPERMS;
  if (chown(stand_in.c_str(), status.st_uid, status.st_gid) < 0) {
    mode &= ~mode_t{S_IRWXU};
    for (const int right : {R_OK, W_OK, X_OK})
      mode |= access(real.c_str(), right) == 0 ? static_cast<mode_t>(right) << 6 : 0;
  }
  chmod(stand_in.c_str(), mode);
  const std::array times{status.st_atim, status.st_mtim};
  utimensat(AT_FDCWD, stand_in.c_str(), times.data(), 0);
}

std::vector<fs::directory_entry> entries_of(const std::string& folder) {
  std::error_code unreadable;
  return {fs::directory_iterator(folder, unreadable), {}};
}

bool holds_mount(const std::string& folder, const std::vector<Mount>& mounts) {
  return any_in(
      mounts, [&](const Mount& one) { return one.path != folder && is_within(one.path, folder); });
}

/// Builds a second tree of mounts beside the real one, and then makes it the root.
class Tree {
 public:
  Tree(const Scratch& layer, const RealPaths& real, const Paths& used)
      : layer_(layer), real_(real), used_(used), root_(layer.folder("root")) {}

  void build() {
    // Unbindable, so that a bind of a folder that holds the layer does not copy the tree itself.
    check_call(mount(root_.c_str(), root_.c_str(), nullptr, MS_BIND, nullptr), "bind a folder");
    mount(nullptr, root_.c_str(), nullptr, MS_UNBINDABLE, nullptr);
    std::map<std::string, bool> needs_cover;  // each path after those that hold it
    for (const Mount& one : mounts_) {
      if (!real_.holds(one.path)) needs_cover[one.path] = one.needs_cover();
    }
    for (const std::string& path : real_.guarded) needs_cover[path] = true;
    for (const std::string& folder : real_.kept) needs_cover[folder] = false;
    for (const auto& [path, is_covered] : needs_cover) {
      if (real_.holds(path)) {
        check_call(bind(path, path), "bind " + path);
      } else if (is_reachable(path) && is_covered) {
        cover(path);
      } else {
        bind(path, path);
      }
    }
    for (const std::string& socket : bound_sockets())
      bind(socket, socket);  // no overlay passes one
    hide_layer();
  }

  void enter() const {
    const fs::path working = fs::current_path();
    check_call(chdir(root_.c_str()), "enter the overlays");
    check_call(mount(".", "/", nullptr, MS_MOVE, nullptr), "move the root");
    check_call(chroot("."), "change the root");
    check_call(chdir(working.c_str()), "enter " + working.string());
  }

 private:
  std::string inside(const std::string& path) const { return root_ + path; }
  bool is_reachable(const std::string& path) const {
    return faccessat(AT_FDCWD, inside(path).c_str(), F_OK, AT_SYMLINK_NOFOLLOW) == 0;
  }
  std::string new_folder() {
    if (++folders_made_ > kMaxMounts) throw Error("there are too many folders to cover.");
    return layer_.folder(std::to_string(folders_made_));
  }

  /// For what the job writes in a real folder, which `written_to_overlays` finds by the link.
  std::string new_upper(const std::string& real) {
    const std::string pair = new_folder();
    fs::create_directory_symlink(real, pair + "/real");
    if (real == memory_) keep_in_memory(pair);
    fs::create_directory(pair + "/upper");
    return pair + "/upper";
  }

  /// On a disk, a loader's batches would be written out, and CUDA could not pin them.
  void keep_in_memory(const std::string& folder) const {
    struct statvfs facts {};
    statvfs(memory_.c_str(), &facts);
    const std::string size = fmt::format("size={}", facts.f_blocks * facts.f_frsize);
    check_call(mount("tmpfs", folder.c_str(), "tmpfs", 0, size.c_str()), "mount a tmpfs");
  }

  int bind(const std::string& source, const std::string& path) const {
    return mount(source.c_str(), inside(path).c_str(), nullptr, MS_BIND | MS_REC, nullptr);
  }

  /// What is mounted inside it gets its own turn later.
  void freeze(const std::string& path) const {
    if (bind(path, path) < 0) return;
    check_call(mount(nullptr, inside(path).c_str(), nullptr,
                     MS_REMOUNT | MS_BIND | MS_RDONLY | mount_flags_of(path), nullptr),
               "make " + path + " read-only");
  }

  void cover(const std::string& path) {
    std::error_code unreadable;
    if (!fs::is_directory(path, unreadable)) {
      const std::string copy = new_folder() + "/file";
      if (copy_if_small(path, copy)) {
        bind(copy, path);
      } else {
        freeze(path);
      }
    } else if (overlay(path)) {
      return;
    } else if (holds_mount(path, mounts_) && access(path.c_str(), R_OK | X_OK) == 0) {
      rebuild(path);
    } else {
      const auto needs_it = [&](const std::string& used) {
        return is_within(used, path) && is_within(path, mount_of(used, mounts_).path);
      };
      if (path == "/" || path == memory_ || any_in(used_, needs_it))
        check_call(-1, "mount an overlay on " + path);
      freeze(path);
    }
  }

  bool overlay(const std::string& path) {
    const std::string upper = new_upper(path);
    const std::string pair = fs::path(upper).parent_path();
    fs::create_directory(pair + "/work");
    make_way_to_used(path, upper);
    // By descriptor, since a path can hold the commas and colons that part the options.
    const Descriptor lower(open(path.c_str(), O_PATH | O_CLOEXEC));
    const Descriptor own(open(pair.c_str(), O_PATH | O_CLOEXEC));
    const std::string folders = fmt::format(
        "lowerdir=/proc/self/fd/{0},upperdir=/proc/self/fd/{1}/upper,workdir=/proc/self/fd/{1}/"
        "work",
        *lower, *own);
    return any_in(kOverlayOptions, [&](std::string_view options) {
      const bool redirects = options.starts_with(",redirect_dir");
      if (redirects && geteuid() != 0) return false;
      return mount("overlay", inside(path).c_str(), "overlay", mount_flags_of(path),
                   (folders + std::string(options)).c_str()) == 0;
    });
  }

  /// In a user namespace the kernel will not copy up a folder of another owner, and so nothing
  /// below it either. The folders on the way to what the job uses are made for it.
  void make_way_to_used(const std::string& lower, const std::string& upper) const {
    std::set<std::string, std::greater<>> ways{lower};  // the deepest first
    for (const std::string& used : used_) {
      if (geteuid() == 0 || !is_within(used, lower) ||
          !is_within(lower, mount_of(used, mounts_).path))
        continue;
      for (fs::path way = used; way != lower; way = way.parent_path()) ways.insert(way);
    }
    const auto above = [&](const std::string& way) {
      return upper + "/" + way.substr(lower.size());
    };
    for (const std::string& way : ways) fs::create_directories(above(way));
    for (const std::string& way : ways) imitate(way, above(way));
  }

  /// In a user namespace no overlay may lie on a folder that holds a mount. It is made anew, and
  /// each thing in it is covered apart.
  void rebuild(const std::string& folder) {
    const std::string copy = new_upper(folder);
    check_call(bind(copy, folder), "bind " + folder);
    for (const fs::directory_entry& entry : entries_of(folder)) {
      const std::string path = entry.path();
      const std::string stand_in = copy / entry.path().filename();
      const bool is_mount = mount_of(path, mounts_).path == path || real_.holds(path);
      std::error_code gone;
      if (entry.is_symlink(gone)) {
        fs::copy_symlink(path, stand_in, gone);
      } else if (entry.is_directory(gone)) {
        fs::create_directory(stand_in);
        if (!is_mount) cover(path);
      } else if (is_mount || !copy_if_small(path, stand_in)) {
        std::ofstream(stand_in).close();
        if (!is_mount) freeze(path);
      }
    }
    imitate(folder, copy);
  }

  bool copy_if_small(const std::string& file, const std::string& copy) {
    Status status{};
    if (access(file.c_str(), W_OK) < 0 || stat(file.c_str(), &status) < 0 ||
        !S_ISREG(status.st_mode) || copied_bytes_ + status.st_size > kMaxCopiedBytes)
      return false;
    copied_bytes_ += status.st_size;
    std::error_code fault;
    fs::copy_file(file, copy, fault);
    imitate(file, copy);
    return !fault;
  }

  /// A job that copies a folder which holds the layer would never finish.
  void hide_layer() const {
    check_call(bind(layer_.folder(kShownFolder), layer_.path()), "hide the layer");
  }

  const Scratch& layer_;
  const RealPaths& real_;
  const Paths& used_;
  std::vector<Mount> mounts_ = visible_mounts();
  std::string memory_ = shared_memory();
  std::string root_;
  int folders_made_ = 0;
  off_t copied_bytes_ = 0;
};

/// Whether we may change it, though a user namespace could not copy it up.
bool is_foreign(const fs::path& path) {
  Status status{};
  return lstat(path.c_str(), &status) == 0 && !S_ISLNK(status.st_mode) &&
         (status.st_mode & S_ISVTX) == 0 &&
         (status.st_uid != geteuid() || status.st_gid != getegid()) &&
         access(path.c_str(), W_OK) == 0;
}

/// The job could open a file that it was handed for reading anew, as /dev/stdin, and write to the
/// real one. It gets the same file through the overlays instead.
void reopen_inputs() {
  for (const fs::directory_entry& entry : entries_of("/proc/self/fd")) {
    const int number = std::stoi(entry.path().filename());
    const int flags = fcntl(number, F_GETFL);
    Status status{};
    if (fcntl(number, F_GETFD) != 0 || (flags & O_ACCMODE) != O_RDONLY ||
        fstat(number, &status) < 0 || status.st_nlink == 0 ||
        !(S_ISREG(status.st_mode) || S_ISDIR(status.st_mode)))
      continue;
    std::error_code gone;
    const Descriptor covered(open(fs::read_symlink(entry, gone).c_str(), flags | O_CLOEXEC));
    if (!covered) continue;
    lseek(*covered, lseek(number, 0, SEEK_CUR), SEEK_SET);
    dup2(*covered, number);
  }
}

}  // namespace

void enter_overlays(const Scratch& layer, const RealPaths& real, const Paths& used) {
  enter_namespaces();
  Tree tree(layer, real, used);
  tree.build();
  tree.enter();
  reopen_inputs();
}

std::vector<Written> written_to_overlays(const Scratch& layer) {
  std::vector<Written> written;
  for (const fs::directory_entry& pair : entries_of(layer.path())) {
    std::error_code absent;
    const fs::path real = fs::read_symlink(pair.path() / "real", absent);
    if (!absent) written.push_back({real, pair.path() / "upper"});
  }
  return written;
}

bool overlays_may_fail(const Paths& used) {
  const std::vector<Mount> mounts = visible_mounts();
  // What is mounted on demand does not appear in a private namespace.
  const auto is_on_demand = [](const Mount& one) {
    return one.type == "autofs" && !is_within_any(one.path, {"/proc", "/sys", "/boot", "/efi"});
  };
  if (any_in(mounts, is_on_demand)) return true;
  if (geteuid() == 0) return false;
  const std::string working = resolved(".");
  return holds_mount(working, mounts) || any_in(used, is_foreign) ||
         any_in(entries_of(working), is_foreign);
}

}  // namespace ridgeline::isolation
