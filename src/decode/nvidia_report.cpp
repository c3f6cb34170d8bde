// NVIDIA's own formats are closed. This runs their exporter, and reads the database or the table
// that it writes.

#include <fmt/core.h>

#include <filesystem>
#include <fstream>
#include <sstream>
#include <vector>

#include "base/io/process.h"
#include "base/io/scratch.h"
#include "base/text.h"
#include "decode/nsys.h"
#include "decode/reader.h"
#include "decode/tables/readers.h"
#include "ridgeline/error.h"

namespace ridgeline::readers::nvidia_report {
namespace {

bool is_from_nsys(const ReaderInput& input) {
  return input.head.starts_with("NVIDIA Tegra Profiler") || input.path.ends_with(".nsys-rep") ||
         input.path.ends_with(".qdrep");
}

bool recognises(const ReaderInput& input) {
  return is_from_nsys(input) || input.head.starts_with(std::string_view("NVR\0", 4)) ||
         input.path.ends_with(".ncu-rep");
}

/// Throws `Error`, with the command, if it cannot be run.
std::string exported(const std::string& path, bool is_systems) {
  const Scratch scratch;
  const std::string result = scratch.folder("export") + "/result.sqlite";
  const std::string input = std::filesystem::absolute(path).string();
  const std::optional<bool> has_run =
      path == "-"  ? std::nullopt
      : is_systems ? run_program({"nsys", "export", "--type", "sqlite", "--output", result, input},
                                 "/dev/null")
                   : run_program({"ncu", "--import", input, "--csv", "--page", "raw",
                                  "--print-units", "base"},
                                 result);
  if (has_run == true) {
    std::ostringstream bytes;
    bytes << std::ifstream(result).rdbuf();
    return std::move(bytes).str();
  }
  const std::string file = path == "-" ? "FILE" : shell_quoted(path);
  throw Error(fmt::format(
      "it is a report that only {} can read, and that {}. Export it, and give the result: {}",
      is_systems ? "nsys" : "ncu", has_run ? "failed on it" : "is not installed here",
      is_systems ? "nsys export --type sqlite " + file
                 : "ncu --import " + file + " --csv --page raw --print-units base > counters.csv"));
}

std::optional<Timeline> read(const ReaderInput& input) {
  std::string bytes = exported(input.path, is_from_nsys(input));
  if (bytes.starts_with(kSqliteMagic))
    return read_nsys(Database::from_bytes(std::move(bytes)), input.settings);
  return ridgeline::tables::read_tables(bytes, input.settings);
}

}  // namespace

const Reader kReader{recognises, read};

}  // namespace ridgeline::readers::nvidia_report
