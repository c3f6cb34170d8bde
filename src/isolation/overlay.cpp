#include "isolation/overlay.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <array>
#include <fstream>
#include <set>

#include "base/lists.h"
#include "isolation/mounts.h"
#include "ridgeline/error.h"

namespace ridgeline::isolation {
namespace {

namespace fs = std::filesystem;
using Status = struct stat;

constexpr int kMostMounts = 1000;             // more would take too long to make
constexpr off_t kMostCopiedBytes = 32 << 20;  // likewise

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
  Tree(const Scratch& layer, const Paths& kept, const Paths& used)
      : layer_(layer), kept_(kept), used_(used), root_(layer.folder("root")) {}

  void build() {
    // Unbindable, so that a bind of a folder that holds the layer does not copy the tree itself.
    check_call(mount(root_.c_str(), root_.c_str(), nullptr, MS_BIND, nullptr), "bind a folder");
    mount(nullptr, root_.c_str(), nullptr, MS_UNBINDABLE, nullptr);
    for (const Mount& one : mounts_) {
      if (is_within_any(one.path, kept_) || !is_reachable(one.path)) continue;
      if (one.needs_cover()) {
        cover(one.path);
      } else {
        bind(one.path, one.path);
      }
    }
    for (const std::string& folder : kept_) check_call(bind(folder, folder), "bind " + folder);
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

  bool renames_freely() const { return renames_freely_; }

 private:
  std::string inside(const std::string& path) const { return root_ + path; }
  bool is_reachable(const std::string& path) const {
    return faccessat(AT_FDCWD, inside(path).c_str(), F_OK, AT_SYMLINK_NOFOLLOW) == 0;
  }
  std::string new_folder() {
    if (++folders_made_ > kMostMounts) throw Error("there are too many folders to cover.");
    return layer_.folder(std::to_string(folders_made_));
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
      if (path == "/" || any_in(used_, needs_it)) check_call(-1, "mount an overlay on " + path);
      freeze(path);
    }
  }

  bool overlay(const std::string& path) {
    const std::string pair = new_folder();
    const std::string upper = pair + "/upper";
    fs::create_directory(upper);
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
      if (mount("overlay", inside(path).c_str(), "overlay", mount_flags_of(path),
                (folders + std::string(options)).c_str()) < 0)
        return false;
      renames_freely_ &= redirects;
      return true;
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
    const std::string copy = new_folder();
    check_call(bind(copy, folder), "bind " + folder);
    for (const fs::directory_entry& entry : entries_of(folder)) {
      const std::string path = entry.path();
      const std::string stand_in = copy / entry.path().filename();
      const bool is_mount = mount_of(path, mounts_).path == path || is_within_any(path, kept_);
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
        !S_ISREG(status.st_mode) || copied_bytes_ + status.st_size > kMostCopiedBytes)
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
  const Paths& kept_;
  const Paths& used_;
  std::vector<Mount> mounts_ = visible_mounts();
  std::string root_;
  int folders_made_ = 0;
  off_t copied_bytes_ = 0;
  bool renames_freely_ = true;
};

/// Whether we may change it, though a user namespace could not copy it up.
bool is_foreign(const fs::path& path) {
  Status status{};
  return lstat(path.c_str(), &status) == 0 && !S_ISLNK(status.st_mode) &&
         (status.st_mode & S_ISVTX) == 0 &&
         (status.st_uid != geteuid() || status.st_gid != getegid()) &&
         access(path.c_str(), W_OK) == 0;
}

}  // namespace

bool enter_overlays(const Scratch& layer, const Paths& kept, const Paths& used) {
  enter_namespaces();
  Tree tree(layer, kept, used);
  tree.build();
  tree.enter();
  return tree.renames_freely();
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
