// Stand-ins for glibc's functions that run a program, in both libraries. They refuse a launcher,
// and keep the library in a child whose environment is made anew. The `exec` family may be called
// after `vfork`, so it does not allocate.

#include <alloca.h>
#include <spawn.h>
#include <unistd.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>

#include "kernel.h"
#include "library.h"
#include "next.h"
#include "refusal.h"

// NOLINTBEGIN(concurrency-mt-unsafe): each uses the environment as the function that it hides does
namespace ridgeline::preload {
namespace {

using Words = char* const*;
using Preloads = Text<size_t{2} * PATH_MAX>;

constexpr std::string_view kPreload = "LD_PRELOAD=";

/// Calls `run` with these variables, to which this library is added if it is not there.
template <typename Run>
long with_library(Words variables, Run run) {
  size_t count = 0;
  while (variables != nullptr && variables[count] != nullptr) ++count;
  auto** kept = static_cast<char**>(alloca((count + 2) * sizeof(char*)));
  char** end = kept;
  std::string_view preload = kPreload;
  for (size_t i = 0; i < count; ++i) {
    const std::string_view setting = variables[i];
    if (setting.starts_with(kPreload)) {
      preload = setting;
    } else {
      *end++ = variables[i];
    }
  }
  if (preload.find(library_path()) != std::string_view::npos) return run(variables);
  Preloads setting(preload, preload == kPreload ? "" : ":", library_path());
  end[0] = setting.data();
  end[1] = nullptr;
  return run(kept);
}

/// For `system` and `popen`, which pass on the process's own variables.
void restore_library() {
  const char* set = std::getenv("LD_PRELOAD");
  const std::string_view preload = set == nullptr ? "" : set;
  if (preload.find(library_path()) == std::string_view::npos)
    setenv("LD_PRELOAD", Preloads(preload, preload.empty() ? "" : ":", library_path()).c_str(), 1);
}

/// Calls `run(path, variables)`, which returns 0 or a negative errno.
template <typename Run>
long run_path(const char* path, Words words, Words variables, Run run) {
  Path actual;
  if (const long fault = path == nullptr ? -EFAULT : locate_program(path, actual); fault < 0)
    return fault;
  if (is_refused(actual.c_str(), words)) return -EPERM;
  return with_library(variables, [&](Words whole) { return run(actual.c_str(), whole); });
}

bool is_there(const char* path) {
  Path actual;
  return locate_program(path, actual) == 0 &&
         kernel(SYS_faccessat, AT_FDCWD, actual.c_str(), F_OK) == 0;
}

/// Likewise for a name that is looked for in PATH.
template <typename Run>
long run_named(const char* name, Words words, Words variables, Run run) {
  if (*name == '\0' || name_of(name) != name) return run_path(name, words, variables, run);
  const char* set = std::getenv("PATH");
  const Text<size_t{4} * PATH_MAX> folders(set == nullptr ? "/bin:/usr/bin" : set, ":");
  long fault = -ENOENT;
  for (std::string_view rest = folders.is_too_long() ? set : folders.view(); !rest.empty();) {
    const std::string_view folder = take_until(':', rest);
    const Path path(folder.empty() ? "." : folder, "/", name);
    if (!is_there(path.c_str())) continue;
    fault = run_path(path.c_str(), words, variables, run);
    if (fault != -EACCES && fault != -ENOENT) break;
  }
  return fault;
}

/// Calls `run(words, variables)` for the `execl` family.
template <typename Run>
int with_listed(const char* first, va_list more, bool has_variables, Run run) {
  va_list counting;
  va_copy(counting, more);
  size_t count = 1;
  while (va_arg(counting, char*) != nullptr) ++count;
  va_end(counting);
  auto** words = static_cast<char**>(alloca((count + 1) * sizeof(char*)));
  words[0] = const_cast<char*>(first);
  for (size_t i = 1; i <= count; ++i) words[i] = va_arg(more, char*);
  return run(words, has_variables ? va_arg(more, Words) : environ);
}

}  // namespace

STAND_IN(int, execve, (const char* path, Words words, Words variables)) {
  return finish(run_path(path, words, variables, [&](const char* actual, Words whole) -> long {
    NEXT(execve)(actual, words, whole);
    return -errno;
  }));
}
STAND_IN(int, execvpe, (const char* name, Words words, Words variables)) {
  return finish(run_named(name, words, variables, [&](const char* actual, Words whole) -> long {
    NEXT(execvpe)(actual, words, whole);
    return -errno;
  }));
}
STAND_IN(int, fexecve, (int file, Words words, Words variables)) {
  return static_cast<int>(
      with_library(variables, [&](Words whole) { return NEXT(fexecve)(file, words, whole); }));
}
STAND_IN(int, execv, (const char* path, Words words)) {
  return stand_in_execve(path, words, environ);
}
STAND_IN(int, execvp, (const char* name, Words words)) {
  return stand_in_execvpe(name, words, environ);
}

#define STAND_IN_LISTED(name, has_variables, run)                                                  \
  STAND_IN(int, name, (const char* path, const char* first, ...)) {                                \
    va_list more;                                                                                  \
    va_start(more, first);                                                                         \
    const int result = with_listed(first, more, has_variables, [&](Words words, Words variables) { \
      return run(path, words, variables);                                                          \
    });                                                                                            \
    va_end(more);                                                                                  \
    return result;                                                                                 \
  }
STAND_IN_LISTED(execl, false, stand_in_execve)
STAND_IN_LISTED(execle, true, stand_in_execve)
STAND_IN_LISTED(execlp, false, stand_in_execvpe)

using Actions = posix_spawn_file_actions_t;

STAND_IN(int, posix_spawn,
         (pid_t * child, const char* path, const Actions* actions,
          const posix_spawnattr_t* attributes, Words words, Words variables)) {
  return static_cast<int>(
      -run_path(path, words, variables, [&](const char* actual, Words whole) -> long {
        return -NEXT(posix_spawn)(child, actual, actions, attributes, words, whole);
      }));
}
STAND_IN(int, posix_spawnp,
         (pid_t * child, const char* name, const Actions* actions,
          const posix_spawnattr_t* attributes, Words words, Words variables)) {
  return static_cast<int>(
      -run_named(name, words, variables, [&](const char* actual, Words whole) -> long {
        return -NEXT(posix_spawnp)(child, actual, actions, attributes, words, whole);
      }));
}

STAND_IN(int, system, (const char* command)) {
  restore_library();
  return NEXT(system)(command);
}
STAND_IN(FILE*, popen, (const char* command, const char* mode)) {
  restore_library();
  return NEXT(popen)(command, mode);
}

}  // namespace ridgeline::preload
// NOLINTEND(concurrency-mt-unsafe)
