#include "capture/isolation/caches.h"

#include <fcntl.h>
#include <pwd.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <fstream>
#include <map>

#include "base/environment.h"
#include "base/io/process.h"
#include "base/lists.h"
#include "base/text.h"

namespace ridgeline::isolation {
namespace {

namespace fs = std::filesystem;

/// The first of the variables that is set.
std::string setting(std::initializer_list<const char*> variables, const std::string& otherwise) {
  for (const char* variable : variables) {
    if (std::string value = environment(variable); !value.empty()) return value;
  }
  return otherwise;
}

struct Account {
  std::string name;
  std::string home;
};

Account account() {
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 16384> text{};
  getpwuid_r(getuid(), &entry, text.data(), text.size(), &found);
  if (found == nullptr) return {"uid_" + std::to_string(getuid()), "/"};
  return {found->pw_name, found->pw_dir};
}

std::vector<Cache> cache_locations(const std::string& home) {
  using enum Cache::Kind;
  std::string user = setting({"LOGNAME", "USER", "LNAME", "USERNAME"}, account().name);
  std::replace_if(
      user.begin(), user.end(),
      [](char c) {
        return contains("\\/:*?\"<>|", {&c, 1});
      },
      '_');
  const std::string caches = setting({"XDG_CACHE_HOME"}, home + "/.cache");
  const std::string hugging_face = setting({"HF_HOME"}, caches + "/huggingface");
  return {
      {kKernels, setting({"TRITON_CACHE_DIR"}, setting({"TRITON_HOME"}, home) + "/.triton/cache")},
      {kKernels, environment("TORCHINDUCTOR_CACHE_DIR")},
      // Inductor's precompiled headers go here even when that is set.
      {kKernels, setting({"TMPDIR", "TEMP", "TMP"}, "/tmp") + "/torchinductor_" + user},
      {kKernels, setting({"PYTORCH_KERNEL_CACHE_PATH"}, caches + "/torch/kernels")},
      {kDriverKernels, setting({"CUDA_CACHE_PATH"}, home + "/.nv/ComputeCache")},
      {kExtensions, setting({"TORCH_EXTENSIONS_DIR"}, caches + "/torch_extensions")},
      {kTorchDownloads, setting({"TORCH_HOME"}, caches + "/torch") + "/hub/checkpoints"},
      {kHubDownloads, setting({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, hugging_face + "/hub")},
      {kHubDownloads, environment("TRANSFORMERS_CACHE")},
      {kResults, setting({"HF_DATASETS_CACHE"}, hugging_face + "/datasets")},
      {kResults, setting({"HF_MODULES_CACHE"}, hugging_face + "/modules")},
      {kResults, setting({"HF_XET_CACHE"}, hugging_face + "/xet")},
      {kBytecode, environment("PYTHONPYCACHEPREFIX")},
  };
}

bool is_present(const fs::path& path) {
  std::error_code absent;
  return fs::exists(fs::symlink_status(path, absent));
}

/// An overlay leaves the content of a renamed old file where it was.
bool has_own_content(const fs::path& file) {
  std::error_code absent;
  return fs::is_regular_file(fs::symlink_status(file, absent)) &&
         lgetxattr(file.c_str(), "trusted.overlay.metacopy", nullptr, 0) < 0;
}

bool is_hex(std::string_view text) {
  return text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

/// Whether a path has so many letters of a hash in a row, in any base up to 64.
bool holds_key(std::string_view path, size_t letters) {
  size_t run = 0;
  for (const unsigned char letter : path) {
    run = std::isalnum(letter) != 0 || letter == '-' || letter == '_' ? run + 1 : 0;
    if (run == letters) return true;
  }
  return false;
}

constexpr std::string_view kSha256 = R"(sha256sum <"$0")";
constexpr std::string_view kGitSha1 = R"((printf 'blob %d\0' $(wc -c <"$0"); cat "$0") | sha1sum)";

/// `digest` may be only the first of its hexadecimal digits.
bool has_digest(const fs::path& file, std::string_view command, const std::string& digest) {
  const std::string script = std::string(command) + " | grep -q ^" + digest;
  const pid_t shell = fork_to("digest", [&] {
    dup2(*Descriptor(open("/dev/null", O_WRONLY)), STDERR_FILENO);
    execl("/bin/sh", "sh", "-c", script.c_str(), file.c_str(), nullptr);
    _exit(1);
  });
  int status = 1;
  waitpid(shell, &status, 0);
  return status == 0;
}

/// The files and links that a job has made in one cache, and that the real one lacks.
class Additions {
 public:
  Additions(const std::string& folder, const std::vector<Written>& written) : folder_(folder) {
    for (const auto& [real, own] : written) {
      if (is_within(folder, real)) {
        gather(own + "/" + folder.substr(real.size()), "");
      } else if (is_within(real, folder)) {
        gather(own, real.substr(folder.size() + 1));
      }
    }
  }

  /// In a repository, a ref names a snapshot, whose files are links to blobs.
  void add_hub_downloads() const {
    for (const auto& [name, own] : files_) {
      if (part_of_repository(name) == "blobs") add_blob(name, own);
    }
    std::error_code fault;
    for (const auto& [name, own] : files_) {
      if (part_of_repository(name) != "snapshots") continue;
      const fs::path target = fs::read_symlink(own, fault);
      const fs::path blob = (name.parent_path() / target).lexically_normal();
      if (fault || part_of_repository(blob) != "blobs" || !fs::exists(folder_ / blob, fault))
        continue;
      fs::create_directories(folder_ / name.parent_path(), fault);
      fs::create_symlink(target, folder_ / name, fault);
    }
    for (const auto& [name, own] : files_) {
      if (part_of_repository(name) != "refs" || !has_own_content(own)) continue;
      std::string commit;
      std::getline(std::ifstream(own), commit);
      if (!commit.empty() && is_present(folder_ / *name.begin() / "snapshots" / commit))
        add(name, own);
    }
  }

  /// As in "resnet18-f37072fd.pth".
  void add_torch_downloads() const {
    constexpr size_t kMinDigits = 8;
    for (const auto& [name, own] : files_) {
      const std::string stem = name.stem();
      const std::string digest = stem.substr(stem.rfind('-') + 1);
      if (digest.size() >= kMinDigits && is_hex(digest) && has_own_content(own) &&
          has_digest(own, kSha256, digest))
        add(name, own);
    }
  }

  void add_bytecode() const {
    for (const auto& [name, own] : files_) {
      if (name.extension() == ".pyc") add(name, own);
    }
  }

  void add_kernels(size_t key_letters, bool was_cut_short) const {
    constexpr auto kMaxWrite = std::chrono::seconds(3);
    const auto settled = fs::file_time_type::clock::now() - kMaxWrite;
    std::error_code gone;
    for (const auto& [name, own] : files_) {
      if (holds_key(name.string(), key_letters) &&
          (!was_cut_short || fs::last_write_time(own, gone) < settled))
        add(name, own);
    }
  }

  /// PyTorch waits for ever on the lock of a build that was killed.
  void add_extensions() const {
    for (const auto& [recipe, unused] : files_) {
      const fs::path build = recipe.parent_path();
      if (recipe.filename() != "build.ninja" || files_.contains(build / "lock") ||
          is_present(folder_ / build))
        continue;
      for (const auto& [name, own] : files_) {
        if (name.parent_path() == build) add(name, own);
      }
    }
  }

 private:
  void gather(const fs::path& top, const fs::path& prefix) {
    if (resolved(top) != (top / "").lexically_normal().parent_path()) return;  // the job's link
    std::error_code fault;
    for (fs::recursive_directory_iterator at(top, fault); at != end(at); at.increment(fault)) {
      const fs::path name = prefix / at->path().lexically_relative(top);
      if (!fs::is_directory(at->symlink_status(fault)) && !is_present(folder_ / name))
        files_.emplace(name, at->path());
    }
  }

  /// Such as "blobs", for "models--gpt2/blobs/NAME".
  static std::string part_of_repository(const fs::path& name) {
    const std::vector<std::string> parts(name.begin(), name.end());
    return parts.size() >= 3 && contains(parts[0], "--") ? parts[1] : "";
  }

  /// A new blob may be a link into a store that the repositories share.
  void add_blob(const fs::path& name, const fs::path& own) const {
    constexpr size_t kSha256Digits = 64;
    constexpr size_t kSha1Digits = 40;
    std::error_code is_no_link;
    const fs::path target = fs::read_symlink(own, is_no_link);
    const auto content =
        files_.find(is_no_link ? name : (name.parent_path() / target).lexically_normal());
    const std::string digest = name.filename();
    if (content == files_.end() || !has_own_content(content->second) || !is_hex(digest)) return;
    if ((digest.size() == kSha256Digits && has_digest(content->second, kSha256, digest)) ||
        (digest.size() == kSha1Digits && has_digest(content->second, kGitSha1, digest)))
      add(name, content->second);
  }

  /// Whole or not at all, and never over a file that another process has made meanwhile.
  void add(const fs::path& name, const fs::path& own) const {
    if (!has_own_content(own)) return;
    const fs::path real = folder_ / name;
    std::error_code fault;
    fs::create_directories(real.parent_path(), fault);
    if (link(own.c_str(), real.c_str()) == 0 || errno == EEXIST) return;
    const fs::path draft = real.parent_path() / (".ridgeline-draft-" + std::to_string(getpid()));
    if (fs::copy_file(own, draft, fault)) {
      fs::last_write_time(draft, fs::last_write_time(own, fault), fault);
      if (link(draft.c_str(), real.c_str()) < 0 && !is_present(real))
        fs::rename(draft, real, fault);
    }
    fs::remove(draft, fault);
  }

  fs::path folder_;
  std::map<fs::path, fs::path> files_;  // by name in the cache: where each is in the layer
};

}  // namespace

std::vector<Cache> caches_in_use() {
  const std::string home = setting({"HOME"}, account().home);
  const Paths more_than_caches{resolved("."), resolved(home),
                               resolved(setting({"TMPDIR"}, "/tmp"))};
  std::vector<Cache> caches;
  for (const auto& [kind, location] : cache_locations(home)) {
    if (location.empty()) continue;
    const std::string folder =
        resolved(location.starts_with("~/") ? home + location.substr(1) : location);
    const auto is_held = [&](const std::string& path) { return is_within(path, folder); };
    if (!folder.empty() && !any_in(more_than_caches, is_held)) caches.push_back({kind, folder});
  }
  return caches;
}

void add_to_cache(const Cache& cache, const std::vector<Written>& written, bool was_cut_short) {
  constexpr size_t kKeyLetters = 40;
  constexpr size_t kDriverKeyLetters = 12;
  if (cache.kind == Cache::Kind::kResults) return;
  const Additions additions(cache.folder, written);
  switch (cache.kind) {
    case Cache::Kind::kHubDownloads: return additions.add_hub_downloads();
    case Cache::Kind::kTorchDownloads: return additions.add_torch_downloads();
    case Cache::Kind::kBytecode: return additions.add_bytecode();
    case Cache::Kind::kKernels: return additions.add_kernels(kKeyLetters, was_cut_short);
    case Cache::Kind::kDriverKernels:
      return additions.add_kernels(kDriverKeyLetters, was_cut_short);
    case Cache::Kind::kExtensions: return additions.add_extensions();
    case Cache::Kind::kResults: return;
  }
}

size_t copy_written(const std::vector<Written>& written, const Paths& skipped,
                    const std::string& folder) {
  std::map<fs::path, fs::path> files;  // where each is in the layer, by its real path
  for (const auto& [real, own] : written) {
    std::error_code fault;
    for (fs::recursive_directory_iterator at(own, fs::directory_options::skip_permission_denied,
                                             fault);
         at != end(at); at.increment(fault)) {
      const fs::path path = real / at->path().lexically_relative(own);
      if (has_own_content(at->path()) && !is_within_any(path.native(), skipped) &&
          path.parent_path().filename() != "__pycache__")
        files.emplace(path, at->path());
    }
  }
  for (const auto& [path, own] : files) {
    const fs::path kept = folder / path.relative_path();
    fs::create_directories(kept.parent_path());
    if (link(own.c_str(), kept.c_str()) < 0) fs::copy_file(own, kept);
  }
  return files.size();
}

}  // namespace ridgeline::isolation
