#pragma once

#include <chrono>
#include <cstdio>
#include <optional>
#include <string>
#include <string_view>

#include "ui/render/screen.h"

namespace ridgeline::cli {

bool is_capable_terminal(std::FILE* stream);

/// One line on stderr.
void say(std::string_view message);

/// Colour and the window's width on a terminal; neither in a pipe. Honours NO_COLOR.
ScreenStyle style_for(std::FILE* stream, bool details = false);

/// Throws `Error` if the text cannot be written, as on a full disk.
void print(std::FILE* stream, std::string_view text);

/// From now on stdout takes one JSON document, which `print` shortens if it is to be brief.
void promise_json(bool is_brief);
void withdraw_json();
/// If none has been printed, prints the last thing that was said as an error.
void keep_json_promise();

/// To stdout. On a terminal its control characters are made visible; a program gets them as they
/// are.
void print_csv(std::string_view text);

/// A bar on stderr, if that is a terminal and a read is slow enough to need one.
class ProgressBar {
 public:
  ProgressBar() = default;
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  void show(const std::string& path, std::optional<double> fraction);

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point next_draw_ = Clock::now() + std::chrono::milliseconds(400);
  int draws_ = 0;
};

}  // namespace ridgeline::cli
