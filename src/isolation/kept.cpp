#include "isolation/kept.h"

#include <pwd.h>
#include <unistd.h>

#include <array>

#include "base/environment.h"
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

std::vector<std::string> cache_locations(const std::string& home) {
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
      setting({"TRITON_CACHE_DIR"}, setting({"TRITON_HOME"}, home) + "/.triton/cache"),
      environment("TORCHINDUCTOR_CACHE_DIR"),
      // Inductor's precompiled headers go here even when that is set.
      setting({"TMPDIR", "TEMP", "TMP"}, "/tmp") + "/torchinductor_" + user,
      setting({"CUDA_CACHE_PATH"}, home + "/.nv/ComputeCache"),
      setting({"PYTORCH_KERNEL_CACHE_PATH"}, caches + "/torch/kernels"),
      setting({"TORCH_HOME"}, caches + "/torch") + "/hub",
      setting({"TORCH_EXTENSIONS_DIR"}, caches + "/torch_extensions"),
      setting({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, hugging_face + "/hub"),
      setting({"HF_DATASETS_CACHE"}, hugging_face + "/datasets"),
      setting({"HF_MODULES_CACHE"}, hugging_face + "/modules"),
      setting({"HF_XET_CACHE"}, hugging_face + "/xet"),
      environment("TRANSFORMERS_CACHE"),
      environment("PYTHONPYCACHEPREFIX"),
  };
}

}  // namespace

Paths system_folders() {
  Paths folders{"/dev", "/proc", "/sys"};
  // The second holds the pipes to a shared GPU's server.
  for (const std::string& path :
       {std::string("/dev/shm"), setting({"CUDA_MPS_PIPE_DIRECTORY"}, "/tmp/nvidia-mps")}) {
    std::error_code absent;
    if (fs::is_directory(path, absent) && !is_within_any(resolved(path), folders))
      folders.push_back(resolved(path));
  }
  return folders;
}

Paths cache_folders() {
  const std::string home = setting({"HOME"}, account().home);
  const Paths more_than_caches{resolved("."), resolved(home),
                               resolved(setting({"TMPDIR"}, "/tmp"))};
  Paths folders;
  for (const std::string& location : cache_locations(home)) {
    if (location.empty()) continue;
    const std::string folder =
        resolved(location.starts_with("~/") ? home + location.substr(1) : location);
    const auto holds = [&](const std::string& path) { return is_within(path, folder); };
    if (std::any_of(more_than_caches.begin(), more_than_caches.end(), holds)) continue;
    std::error_code fault;
    fs::create_directories(folder, fault);
    if (!fault) folders.push_back(folder);
  }
  return folders;
}

}  // namespace ridgeline::isolation
