#include "base/io/output_file.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/resource.h>
#include <unistd.h>

#include <charconv>
#include <filesystem>
#include <optional>

#include "base/text.h"
#include "ridgeline/error.h"

namespace ridgeline {

namespace fs = std::filesystem;

namespace {

std::error_code last_fault() { return {errno, std::generic_category()}; }

std::error_code write_all(int descriptor, std::string_view content) {
  while (!content.empty()) {
    const ssize_t written = write(descriptor, content.data(), content.size());
    if (written < 0 && errno != EINTR) return last_fault();
    content.remove_prefix(static_cast<size_t>(std::max<ssize_t>(written, 0)));
  }
  return {};
}

std::error_code open_and_write(const fs::path& path, std::string_view content,
                               std::optional<fs::perms> mode = {}) {
  const int descriptor =
      open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, mode ? 0600 : 0666);
  if (descriptor < 0) return last_fault();
  std::error_code has_no_modes;  // as on FAT
  if (mode) fs::permissions(path, *mode, has_no_modes);
  const std::error_code fault = write_all(descriptor, content);
  return close(descriptor) != 0 && !fault ? last_fault() : fault;
}

std::error_code replace_file(const fs::path& target, std::string_view content,
                             std::optional<fs::perms> mode) {
  // Past this limit the system would kill the process, and so leave the draft.
  rlimit size{};
  if (getrlimit(RLIMIT_FSIZE, &size) == 0 && content.size() > size.rlim_cur)
    return std::make_error_code(std::errc::file_too_large);
  const fs::path draft = fmt::format("{}.{}.part", target.string(), getpid());
  std::error_code fault = open_and_write(draft, content, mode);
  if (!fault) fs::rename(draft, target, fault);
  std::error_code ignored;
  if (fault) fs::remove(draft, ignored);
  return fault;
}

}  // namespace

/// Opening such a name anew would start again at the top of a file that the shell appends to.
std::optional<int> descriptor_named(std::string_view path) {
  if (is_one_of(path, {"-", "/dev/stdout"})) return STDOUT_FILENO;
  if (path == "/dev/stderr") return STDERR_FILENO;
  const std::string_view number =
      without_prefix(without_prefix(path, "/dev/fd/"), "/proc/self/fd/");
  int descriptor = 0;
  const auto [end, fault] = std::from_chars(number.begin(), number.end(), descriptor);
  if (number == path || fault != std::errc() || end != number.end()) return std::nullopt;
  return descriptor;
}

fs::path link_target(const std::string& path) {
  constexpr int kMaxLinks = 40;
  fs::path target = fs::absolute(path);
  std::error_code absent;
  for (int links = 0; links < kMaxLinks && fs::is_symlink(target, absent); ++links)
    target = target.parent_path() / fs::read_symlink(target);
  const fs::path plain = fs::weakly_canonical(target, absent);
  return absent ? target : plain;
}

void cannot_write(const std::string& path, std::error_code fault) {
  throw Error(fmt::format("{}: cannot write it: {}. Choose another path.", path, fault.message()));
}

bool is_stdout(const std::string& path) { return descriptor_named(path) == STDOUT_FILENO; }

bool is_same_output(const std::string& a, const std::string& b) {
  if (a.empty() || b.empty()) return false;
  if (descriptor_named(a) || descriptor_named(b)) return descriptor_named(a) == descriptor_named(b);
  return link_target(a) == link_target(b);
}

void write_file(const std::string& path, std::string_view content) {
  std::error_code absent;
  const fs::file_status status = fs::status(path, absent);
  const std::optional<int> descriptor = descriptor_named(path);
  const std::error_code fault = descriptor            ? write_all(*descriptor, content)
                                : !fs::exists(status) ? replace_file(link_target(path), content, {})
                                : fs::is_regular_file(status)
                                    ? replace_file(link_target(path), content, status.permissions())
                                    : open_and_write(path, content);
  if (fault) cannot_write(path, fault);
}

}  // namespace ridgeline
