#include "capture/isolation/preload.h"

#include <fcntl.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "capture/isolation/changes.h"

namespace ridgeline::isolation {
namespace {

// Landlock's interface is spelt out, since the headers that we build against may be older than it.
namespace landlock {

constexpr long kCreateRuleset = 444;
constexpr long kAddRule = 445;
constexpr long kRestrictSelf = 446;
constexpr uint64_t kWriteFile = 1 << 1;
constexpr uint64_t kRemoveAndMake = 0b1'1111'1111 << 4;
constexpr uint64_t kRefer = 1 << 13;     // from version 2
constexpr uint64_t kTruncate = 1 << 14;  // from version 3

struct [[gnu::packed]] Beneath {
  uint64_t rights;
  int32_t descriptor;
};

long version() { return syscall(kCreateRuleset, nullptr, 0, 1); }

void allow_only(const Paths& paths) {
  const uint64_t rights = kWriteFile | kRemoveAndMake | (version() >= 2 ? kRefer : 0) |
                          (version() >= 3 ? kTruncate : 0);
  const Descriptor rules(static_cast<int>(syscall(kCreateRuleset, &rights, sizeof rights, 0)));
  const auto allow = [&](int descriptor, uint64_t some) {
    const Beneath rule{some, descriptor};
    syscall(kAddRule, *rules, 1, &rule, 0);
  };
  const uint64_t file_rights = rights & (kWriteFile | kTruncate);
  for (const std::string& path : paths) {
    std::error_code gone;
    allow(*Descriptor(open(path.c_str(), O_PATH | O_CLOEXEC)),
          std::filesystem::is_directory(path, gone) ? rights : file_rights);
  }
  // The job may open these again, as /dev/stdout and /dev/stderr.
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) allow(stream, file_rights);
  check_call(syscall(kRestrictSelf, *rules, 0), "apply Landlock");
}

}  // namespace landlock

#ifdef __x86_64__
constexpr uint32_t kArchitecture = AUDIT_ARCH_X86_64;
constexpr std::array kOlderRestyling{SYS_chmod, SYS_chown,  SYS_lchown,
                                     SYS_utime, SYS_utimes, SYS_futimesat};
#else
constexpr uint32_t kArchitecture = AUDIT_ARCH_AARCH64;
constexpr std::array<int, 0> kOlderRestyling{};
#endif
constexpr int kFchmodat2 = 452;
constexpr std::array kRestyling{SYS_truncate,    SYS_fchmod,    SYS_fchmodat,    kFchmodat2,
                                SYS_fchown,      SYS_fchownat,  SYS_utimensat,   SYS_setxattr,
                                SYS_lsetxattr,   SYS_fsetxattr, SYS_removexattr, SYS_lremovexattr,
                                SYS_fremovexattr};

/// Of the calls that do not come from the library, it refuses those that Landlock cannot, and hands
/// renames to the library's signal handler. Code in the lowest 4 GiB is taken for a static program,
/// which has no handler.
std::vector<sock_filter> filter_of_calls() {
  std::vector<sock_filter> code;
  const auto load = [&](size_t offset) {
    code.push_back({BPF_LD | BPF_W | BPF_ABS, 0, 0, static_cast<uint32_t>(offset)});
  };
  const auto skip = [&](uint32_t value, size_t if_equal, size_t otherwise) {
    code.push_back({BPF_JMP | BPF_JEQ | BPF_K, static_cast<uint8_t>(if_equal),
                    static_cast<uint8_t>(otherwise), value});
  };
  const auto answer = [&](uint32_t action) { code.push_back({BPF_RET | BPF_K, 0, 0, action}); };
  const auto answer_if = [&](uint32_t value, uint32_t action) {
    skip(value, 0, 1);
    answer(action);
  };
  // Any other call is allowed on its number alone, which the kernel remembers.
  const auto on_calls = [&](const auto& calls, uint32_t action) {
    for (size_t i = 0; i < calls.size(); ++i)
      skip(static_cast<uint32_t>(calls[i]), calls.size() - i - 1, i + 1 == calls.size() ? 7 : 0);
    if (calls.empty()) return;
    load(offsetof(seccomp_data, args) + 5 * sizeof(uint64_t));
    answer_if(kLibraryCall, SECCOMP_RET_ALLOW);
    load(offsetof(seccomp_data, instruction_pointer) + sizeof(uint32_t));
    answer_if(0, action == SECCOMP_RET_TRAP ? SECCOMP_RET_ALLOW : action);
    answer(action);
  };

  load(offsetof(seccomp_data, arch));
  skip(kArchitecture, 1, 0);
  answer(SECCOMP_RET_ALLOW);
  load(offsetof(seccomp_data, nr));
  on_calls(std::array{SYS_renameat, SYS_renameat2}, SECCOMP_RET_TRAP);
  on_calls(kRestyling, SECCOMP_RET_ERRNO | EPERM);
  on_calls(kOlderRestyling, SECCOMP_RET_ERRNO | EPERM);
  answer(SECCOMP_RET_ALLOW);
  return code;
}

long filter_calls() {
  // Without this flag, kernels before 5.16 slow a filtered process to guard against speculation.
  constexpr unsigned kAllowSpeculation = 1 << 2;
  std::vector<sock_filter> code = filter_of_calls();
  const sock_fprog program{static_cast<uint16_t>(code.size()), code.data()};
  if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, kAllowSpeculation, &program) == 0) return 0;
  return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
}

/// A rule of Landlock's holds for all below its folder, so one that holds `spared` is named entry
/// by entry.
void add_all_but(const std::string& spared, const std::string& path, Paths& paths) {
  if (path == spared) return;
  if (!is_within(spared, path)) return paths.push_back(path);
  std::error_code gone;
  for (const auto& entry : std::filesystem::directory_iterator(path, gone)) {
    if (!entry.is_symlink(gone)) add_all_but(spared, entry.path(), paths);
  }
}

void link_to_memory(const Scratch& layer, const Scratch& memory) {
  namespace fs = std::filesystem;
  const fs::path own = layer.path() + std::string(kOwnFiles) + shared_memory();
  fs::create_directories(own.parent_path());
  fs::create_directory_symlink(memory.folder(shared_memory().substr(1)), own);
  fs::create_directory_symlink(memory.path(), layer.path() + std::string(kOwnMemory));
}

}  // namespace

void prepare_for_library(const Scratch& layer, const Scratch* memory, const RealPaths& real) {
  std::filesystem::create_directory(layer.path() + std::string(kOwnFiles));
  if (memory != nullptr) link_to_memory(layer, *memory);
  const std::string path = layer.path() + std::string(kChangesFile);
  const Descriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR));
  // With its blocks in hand, a full disk cannot kill a process that writes through the map.
  if (fallocate(*file, 0, 0, sizeof(Changes)) < 0)
    check_call(errno == ENOSPC ? -1 : ftruncate(*file, sizeof(Changes)), "write " + path);
  void* map = mmap(nullptr, sizeof(Changes), PROT_READ | PROT_WRITE, MAP_SHARED, *file, 0);
  check_call(map == MAP_FAILED ? -1 : 0, "map " + path);
  madvise(map, sizeof(Changes), MADV_RANDOM);

  auto& changes = *static_cast<Changes*>(map);
  for (const std::string& folder : real.kept) changes.add(Changes::Fact::kKept, folder);
  for (const std::string& guarded : real.guarded) changes.add(Changes::Fact::kGuarded, guarded);
  for (const Scratch* own : {&layer, memory}) {
    if (own == nullptr) continue;
    changes.add(Changes::Fact::kKept, own->path());
    // A job that copies a folder which holds the layer would never finish.
    const size_t slash = own->path().rfind('/');
    changes.add(Changes::Fact::kUnlisted, own->path());
    changes.add(Changes::Fact::kShadowed, own->path().substr(0, slash));
    changes.touch_name(own->path().substr(slash + 1));
  }
  munmap(map, sizeof(Changes));
}

bool has_landlock() { return landlock::version() >= 1; }

void refuse_other_writes(const Scratch& layer, const Scratch* memory, const RealPaths& real) {
  const int result = prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  if (!has_landlock()) {
    filter_calls();
    return;
  }
  check_call(result, "give up new privileges");
  Paths writable{layer.path()};
  if (memory != nullptr) writable.push_back(memory->path());
  const std::string spared = memory == nullptr ? "" : shared_memory();
  for (const std::string& folder : real.kept) add_all_but(spared, folder, writable);
  landlock::allow_only(writable);
  check_call(filter_calls(), "filter system calls");
}

}  // namespace ridgeline::isolation
