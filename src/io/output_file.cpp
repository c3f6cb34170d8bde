#include "io/output_file.h"

#include <fmt/core.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "ridgeline/error.h"

namespace ridgeline {

namespace fs = std::filesystem;

void write_file(const std::string& path, std::string_view content) {
  std::error_code fault;
  const fs::file_status status = fs::status(path, fault);
  const bool is_stream = fs::exists(status) && !fs::is_regular_file(status);  // such as /dev/stdout
  const fs::path target = fs::is_regular_file(status) ? fs::canonical(path) : fs::path(path);
  const fs::path draft =
      is_stream ? target : fs::path(fmt::format("{}.{}.part", target.string(), getpid()));

  std::ofstream file(draft, std::ios::binary);
  file.write(content.data(), static_cast<std::streamsize>(content.size()));
  file.close();
  fault = file ? std::error_code() : std::error_code(errno, std::generic_category());
  if (!fault && !is_stream) fs::rename(draft, target, fault);
  if (!fault) return;
  std::error_code ignored;
  if (!is_stream) fs::remove(draft, ignored);
  throw Error(fmt::format("{}: cannot write it: {}. Choose another path.", path, fault.message()));
}

void refuse_to_overwrite(const std::string& output, std::span<const std::string> inputs) {
  for (const std::string& input : inputs) {
    std::error_code absent;
    if (fs::equivalent(output, input == "-" ? "/dev/stdin" : input, absent)) {
      throw Error(fmt::format("{}: it is an input, and would be overwritten. Choose another path.",
                              output));
    }
  }
}

}  // namespace ridgeline
