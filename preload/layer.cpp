#include "layer.h"

#include <sys/mman.h>
#include <unistd.h>

#include "kernel.h"
#include "library.h"

namespace ridgeline::preload {
namespace {

struct Layer {
  isolation::Changes* changes;
  Path own_root;
  Path own_memory;  // empty if shared memory is real
};

[[noreturn]] void give_up() {
  constexpr std::string_view kMessage = "ridgeline: this process cannot reach the job's layer.\n";
  kernel(SYS_write, STDERR_FILENO, kMessage.data(), kMessage.size());
  _exit(126);
}

Layer open_layer() {
  const std::string_view folder = parent_of(library_path());
  const Descriptor file(AT_FDCWD, Path(folder, isolation::kChangesFile).c_str(), O_RDWR);
  const long address = system_call(
      SYS_mmap, {0, sizeof(isolation::Changes), PROT_READ | PROT_WRITE, MAP_SHARED, *file, 0});
  if (address < 0) give_up();
  kernel(SYS_madvise, address, sizeof(isolation::Changes), MADV_RANDOM);
  Path memory;
  const long size = kernel(SYS_readlinkat, AT_FDCWD, Path(folder, isolation::kOwnMemory).c_str(),
                           memory.data(), memory.room());
  memory.cut_to(static_cast<size_t>(std::max(size, 0L)));
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return {reinterpret_cast<isolation::Changes*>(address), Path(folder, isolation::kOwnFiles),
          memory};
}

const Layer& layer() {
  static const Layer opened = open_layer();
  return opened;
}

/// Before the job can have threads, or change its user.
[[gnu::constructor]] void open_early() { layer(); }

}  // namespace

isolation::Changes& changes() { return *layer().changes; }
std::string_view own_root() { return layer().own_root.view(); }

std::string_view without_own_root(std::string_view path) {
  for (const std::string_view root : {own_root(), layer().own_memory.view()}) {
    if (root.empty() || !path.starts_with(root)) continue;
    std::string_view rest = path;
    rest.remove_prefix(root.size());
    if (rest.starts_with('/')) return rest;
    if (rest.empty() && root == own_root()) return "/";
  }
  return path;
}

}  // namespace ridgeline::preload
