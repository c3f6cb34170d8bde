// Stands in for code that goes round glibc: `raw_calls rename|write|remove|chmod PATH [PATH]`. It
// prints whether that was done.

#include <cstdio>
#include <string_view>

#include "../../preload/kernel.h"

int main(int, char** words) {
  using ridgeline::preload::as_word;
  using ridgeline::preload::system_call;
  const std::string_view act = words[1];
  const long path = as_word(words[2]);
  const long result =
      act == "rename"   ? system_call(SYS_renameat, {AT_FDCWD, path, AT_FDCWD, as_word(words[3])})
      : act == "write"  ? system_call(SYS_openat, {AT_FDCWD, path, O_WRONLY | O_TRUNC})
      : act == "remove" ? system_call(SYS_unlinkat, {AT_FDCWD, path})
                        : system_call(SYS_fchmodat, {AT_FDCWD, path, 0600});
  std::puts(result < 0 ? "refused" : "done");
}
