#include "refusal.h"

#include <sys/auxv.h>
#include <unistd.h>

#include "capture/isolation/launchers.h"
#include "kernel.h"
#include "library.h"

namespace ridgeline::preload {
namespace {

std::string_view argument(char* const* words, size_t number) {
  for (size_t i = 0; i <= number; ++i) {
    if (words == nullptr || words[i] == nullptr) return "";
  }
  return words[number];
}

void tell_of(std::string_view name) {
  const Path path(parent_of(library_path()), isolation::kRefusedFile);
  const Descriptor file(AT_FDCWD, path.c_str(), O_WRONLY | O_CREAT | O_APPEND, 0644);
  const Text<NAME_MAX + 2> line(name, "\n");
  kernel(SYS_write, *file, line.c_str(), line.size());
}

/// For a launcher that was started out of our sight, as by a statically linked shell.
[[gnu::constructor]] void check_own_program(int /*count*/, char** words) {
  library_path();  // before the job can have threads
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const auto* path = reinterpret_cast<const char*>(getauxval(AT_EXECFN));
  if (path == nullptr) return;
  // A script's words come after those of its #! line.
  const size_t skipped = argument(words, 1) == path ? 1 : argument(words, 2) == path ? 2 : 0;
  if (is_refused(path, words + skipped)) _exit(126);
}

}  // namespace

bool is_refused(const char* path, char* const* words) {
  const Descriptor program(AT_FDCWD, path, O_PATH);
  Status status;
  if (*program < 0 || kernel(SYS_fstat, *program, &status) < 0 || !S_ISREG(status.st_mode))
    return false;
  Path target;
  const long size =
      kernel(SYS_readlinkat, AT_FDCWD, Text<40>("/proc/self/fd/", long{*program}).c_str(),
             target.data(), target.room());
  target.cut_to(static_cast<size_t>(std::max(size, 0L)));
  for (const std::string_view name : {name_of(path), name_of(target.view())}) {
    if (!isolation::escapes(name, argument(words, 1), argument(words, 2))) continue;
    tell_of(name);
    return true;
  }
  return false;
}

}  // namespace ridgeline::preload
