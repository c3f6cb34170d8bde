#include "ui/cli/console.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>
#include <utility>

#include "base/environment.h"
#include "base/text.h"
#include "ridgeline/error.h"
#include "ui/render/brief.h"

namespace ridgeline::cli {
namespace {

constexpr const char* kClearLine = "\r\x1b[K";

struct JsonPromise {
  bool is_brief = false;
  std::string last_said;
};
std::optional<JsonPromise> json_promise;  // until it is kept

}  // namespace

bool is_capable_terminal(std::FILE* stream) {
  return isatty(fileno(stream)) != 0 && environment("TERM") != "dumb";
}

void say(std::string_view message) {
  if (json_promise) json_promise->last_said = message;
  std::fprintf(stderr, "ridgeline: %s\n", defused(message).c_str());
}

ScreenStyle style_for(std::FILE* stream, bool details) {
  ScreenStyle style{.details = details};
  style.colour = is_capable_terminal(stream) && environment("NO_COLOR").empty();
  winsize window{};
  if (ioctl(fileno(stream), TIOCGWINSZ, &window) == 0 && window.ws_col > 0) {
    style.width = std::clamp<size_t>(window.ws_col, 40, 130);
  }
  return style;
}

void print(std::FILE* stream, std::string_view text) {
  if (stream == stdout && json_promise && std::exchange(json_promise, {})->is_brief)
    return print(stdout, brief_json(text));
  if (std::fwrite(text.data(), 1, text.size(), stream) < text.size() || std::fflush(stream) != 0) {
    throw Error("cannot write the output: " + std::generic_category().message(errno) + ".");
  }
}

void promise_json(bool is_brief) { json_promise = {is_brief}; }

void withdraw_json() { json_promise.reset(); }

void keep_json_promise() {
  if (json_promise) std::fputs(error_json(json_promise->last_said).c_str(), stdout);
}

void print_csv(std::string_view text) {
  if (isatty(STDOUT_FILENO) == 0) return print(stdout, text);
  std::vector<std::string> lines;
  for (const std::string_view line : split(text, '\n')) lines.push_back(defused(line));
  print(stdout, join(lines, "\n"));
}

ProgressBar::~ProgressBar() {
  if (draws_ > 0) std::fputs(kClearLine, stderr);
}

void ProgressBar::show(const std::string& path, std::optional<double> fraction) {
  if (Clock::now() < next_draw_) return;
  next_draw_ = Clock::now() + std::chrono::milliseconds(100);
  if (!is_capable_terminal(stderr)) return;
  constexpr int kCells = 24;
  const double done = std::clamp(fraction.value_or(0), 0.0, 1.0);
  const auto filled = static_cast<size_t>(fraction ? done * kCells : draws_ % kCells);
  const std::string name = defused(path.substr(path.rfind('/') + 1).substr(0, 36));
  const std::string percent = fraction ? fmt::format("{:3.0f}%", 100 * done) : "";
  std::fputs(fmt::format("{}reading {} [{:{}}] {}", kClearLine, name, std::string(filled, '='),
                         kCells, percent)
                 .c_str(),
             stderr);
  ++draws_;
}

}  // namespace ridgeline::cli
