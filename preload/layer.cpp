#include "layer.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include "kernel.h"
#include "text.h"

namespace ridgeline::preload {
namespace {

struct Layer {
  isolation::Changes* changes;
  std::string_view library;
  Path own_root;
};

[[noreturn]] void give_up() {
  constexpr std::string_view kMessage = "ridgeline: this process cannot reach the job's layer.\n";
  kernel(SYS_write, STDERR_FILENO, kMessage.data(), kMessage.size());
  _exit(126);
}

Layer open_layer() {
  Dl_info library{};
  if (dladdr(reinterpret_cast<void*>(&give_up), &library) == 0) give_up();
  const std::string_view folder = parent_of(library.dli_fname);
  const Descriptor file(AT_FDCWD, Path(folder, isolation::kChangesFile).c_str(), O_RDWR);
  const long address = system_call(
      SYS_mmap, {0, sizeof(isolation::Changes), PROT_READ | PROT_WRITE, MAP_SHARED, *file, 0});
  if (address < 0) give_up();
  kernel(SYS_madvise, address, sizeof(isolation::Changes), MADV_RANDOM);
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return {reinterpret_cast<isolation::Changes*>(address), library.dli_fname,
          Path(folder, isolation::kOwnFiles)};
}

const Layer& layer() {
  static const Layer opened = open_layer();
  return opened;
}

/// Before the job can have threads, or change its user.
[[gnu::constructor]] void open_early() { layer(); }

}  // namespace

isolation::Changes& changes() { return *layer().changes; }
std::string_view library_path() { return layer().library; }
std::string_view own_root() { return layer().own_root.view(); }

std::string_view without_own_root(std::string_view path) {
  if (!path.starts_with(own_root())) return path;
  std::string_view rest = path;
  rest.remove_prefix(own_root().size());
  return rest.empty() ? "/" : rest.starts_with('/') ? rest : path;
}

}  // namespace ridgeline::preload
