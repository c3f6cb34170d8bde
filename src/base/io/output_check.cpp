#include "base/io/output_check.h"

#include <fmt/core.h>
#include <unistd.h>

#include <array>

#include "base/io/byte_source.h"
#include "base/io/output_file.h"
#include "base/text.h"
#include "ridgeline/error.h"

namespace ridgeline {

namespace fs = std::filesystem;

namespace {

constexpr std::array kOutputNames{
    "a page that ridgeline wrote",    "a predicted trace",
    "a description that probe wrote", "a recording",
    "a patch that tune wrote",        "a description that tune wrote"};

/// By several marks, since a file of the user's own may well quote one.
bool begins_as(std::string_view head, OutputKind kind) {
  switch (kind) {
    case OutputKind::kPage:
      return head.starts_with("<!doctype html>\n") &&
             contains(head,
                      "<link rel=\"icon\" href=\"data:,\">\n<title>ridgeline</title>\n<style>");
    case OutputKind::kPrediction:
      return head.starts_with('{') && contains(head, "\"traceEvents\"") &&
             contains(head, "\"GPU (predicted)\"");
    case OutputKind::kProbedGpu:
      // A comment shows that a person has worked on it since.
      return head.starts_with("format = ") && contains(head, "\n[measured]\n") &&
             !contains(head, "#");
    case OutputKind::kRecording:
      return trimmed(head).starts_with("{\"ridgeline\": {") && contains(head, "\"format\"") &&
             contains(head, "\"recorder\"");
    case OutputKind::kPatch: return head.starts_with(kPatchHead);
    case OutputKind::kDescription: return head.starts_with(kDescriptionHead);
  }
  return false;
}

}  // namespace

bool is_file_of_kind(const std::string& path, OutputKind kind) {
  constexpr size_t kHeadBytes = size_t{4} << 10;
  std::error_code absent;
  if (path == "-" || !fs::is_regular_file(path, absent)) return false;
  try {
    return begins_as(ByteSource(path).peek(kHeadBytes), kind);
  } catch (const Error&) {
    return false;
  }
}

void check_output(const std::string& path, OutputKind kind, std::span<const std::string> inputs) {
  if (descriptor_named(path)) return;
  std::error_code fault;
  const fs::file_status status = fs::status(path, fault);
  if (status.type() == fs::file_type::none) cannot_write(path, fault);
  if (fs::is_fifo(status) || fs::is_character_file(status)) return;
  if (fs::is_directory(status)) cannot_write(path, std::make_error_code(std::errc::is_a_directory));
  const fs::path folder = link_target(path).parent_path() / ".";
  const bool is_empty = fs::is_regular_file(status) && fs::is_empty(path, fault);
  const bool is_foreign = fs::exists(status) && !is_empty && !is_file_of_kind(path, kind);
  for (const std::string& input : inputs) {
    // An earlier output in a folder of ranks is no input.
    if (fs::equivalent(is_foreign && fs::is_directory(input, fault) ? folder : fs::path(path),
                       input == "-" ? "/dev/stdin" : input, fault))
      throw Error(path + ": it is an input, and would be overwritten. Choose another path.");
  }
  if (is_foreign)
    throw Error(
        fmt::format("{}: it is not {}, and would be overwritten. Choose another path, or remove "
                    "it first.",
                    path, kOutputNames[static_cast<size_t>(kind)]));
  if (access(folder.c_str(), W_OK) != 0 || (fs::exists(status) && access(path.c_str(), W_OK) != 0))
    cannot_write(path, {errno, std::generic_category()});
}

}  // namespace ridgeline
