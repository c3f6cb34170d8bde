#include "decode/kineto/run_profile.h"

#include <algorithm>

namespace ridgeline::kineto {
namespace {

/// No count or time in a run profile is negative, or anywhere near this large.
double amount_in(std::string_view value) {
  constexpr double kMillion = 1e6;
  constexpr int kDecimals = 6;
  return std::clamp(static_cast<double>(parse_scaled(value, kDecimals).value_or(0)) / kMillion, 0.0,
                    1e9);
}

uint32_t whole_in(std::string_view value) { return static_cast<uint32_t>(amount_in(value)); }

FrameNumbers read_numbers(JsonCursor& json) {
  FrameNumbers numbers;
  json.items([&] { numbers.push_back(whole_in(json.value())); });
  return numbers;
}

SampledFrame read_frame(JsonCursor& json) {
  SampledFrame frame;
  json.members([&](std::string_view key) {
    const std::string_view value = json.value();
    if (key == "file") frame.file = unescape(value).text;
    if (key == "line") frame.line = whole_in(value);
    if (key == "function") frame.function = unescape(value).text;
    if (key == "first_line") frame.first_line = whole_in(value);
    if (key == "owner") frame.owner = unescape(value).text;
  });
  return frame;
}

SampledStack read_stack(JsonCursor& json) {
  SampledStack stack;
  json.members([&](std::string_view key) {
    if (key == "frames") {
      stack.frames = read_numbers(json);
      return;
    }
    const std::string_view value = json.value();
    if (key == "seconds") stack.seconds = amount_in(value);
    if (key == "phase") stack.phase = unescape(value).text;
    if (key == "awaits") stack.awaits = unescape(value).text;
    if (key == "in_loader") stack.is_in_loader = value == "true";
    if (key == "profiled") stack.is_profiled = value == "true";
  });
  return stack;
}

/// False if the member is not one of the samples'.
bool read_samples(JsonCursor& json, std::string_view key, StackSamples& samples) {
  if (key == "frames") json.items([&] { samples.frames.push_back(read_frame(json)); });
  if (key == "stacks") json.items([&] { samples.stacks.push_back(read_stack(json)); });
  return key == "frames" || key == "stacks";
}

void drop_unknown_frames(FrameNumbers& numbers, const StackSamples& samples) {
  std::erase_if(numbers, [&](uint32_t number) { return number >= samples.frames.size(); });
}

void drop_unknown_frames(StackSamples& samples) {
  for (SampledStack& stack : samples.stacks) drop_unknown_frames(stack.frames, samples);
}

RunProfile::Step read_slow_step(JsonCursor& json) {
  RunProfile::Step step;
  json.members([&](std::string_view key) {
    if (key == "frames") {
      step.frames = read_numbers(json);
      return;
    }
    const std::string_view value = json.value();
    if (key == "step") step.number = amount_in(value);
    if (key == "ms") step.ms = amount_in(value);
    if (key == "phase") step.phase = unescape(value).text;
  });
  return step;
}

StepSeries read_series(JsonCursor& json) {
  constexpr size_t kMaxStretches = 1024;
  StepSeries series;
  json.members([&](std::string_view key) {
    if (key == "mean_ms" || key == "longest_ms") {
      std::vector<double>& times_ms = key == "mean_ms" ? series.mean_ms : series.longest_ms;
      json.items([&] { times_ms.push_back(amount_in(json.value())); });
      return;
    }
    const double amount = amount_in(json.value());
    if (key == "steps_each") series.steps_each = amount;
  });
  const size_t size = std::min({series.mean_ms.size(), series.longest_ms.size(), kMaxStretches});
  series.mean_ms.resize(size);
  series.longest_ms.resize(size);
  return series;
}

LoaderProfile read_loader(JsonCursor& json) {
  LoaderProfile loader;
  json.members([&](std::string_view key) {
    if (read_samples(json, key, loader.worker)) return;
    const double amount = amount_in(json.value());
    if (key == "workers") loader.workers = amount;
    if (key == "batches") loader.batches = amount;
    if (key == "steps_per_epoch") loader.steps_per_epoch = amount;
    if (key == "epoch_ends") loader.epoch_ends = amount;
    if (key == "is_array") loader.is_array = amount > 0;
    if (key == "is_batched") loader.is_batched = amount > 0;
    if (key == "is_iterable") loader.is_iterable = amount > 0;
    if (key == "cores") loader.cores = amount;
    if (key == "batch_ms") loader.batch_ms = amount;
  });
  drop_unknown_frames(loader.worker);
  return loader;
}

}  // namespace

std::optional<RunProfile> read_run_profile(JsonCursor& json) {
  RunProfile run_profile;
  json.members([&](std::string_view key) {
    if (read_samples(json, key, run_profile.samples)) return;
    if (key == "slowest")
      return json.items([&] { run_profile.slowest.push_back(read_slow_step(json)); });
    if (key == "series") {
      run_profile.series = read_series(json);
      return;
    }
    if (key == "loader") {
      run_profile.loader = read_loader(json);
      return;
    }
    const double amount = amount_in(json.value());
    if (key == "steps") run_profile.steps = amount;
    if (key == "mean_ms") run_profile.mean_ms = amount;
    if (key == "spread_ms") run_profile.spread_ms = amount;
    if (key == "median_ms") run_profile.median_ms = amount;
    if (key == "p99_ms") run_profile.p99_ms = amount;
    if (key == "backward_passes") run_profile.backward_passes = amount;
    if (key == "updates") run_profile.updates = amount;
    if (key == "first_time_ms") run_profile.first_time_ms = amount;
    if (key == "cudnn_benchmark") run_profile.searches_convolutions = amount > 0;
  });
  drop_unknown_frames(run_profile.samples);
  for (RunProfile::Step& step : run_profile.slowest)
    drop_unknown_frames(step.frames, run_profile.samples);
  return run_profile.steps > 0 && run_profile.mean_ms > 0 ? std::optional(std::move(run_profile))
                                                          : std::nullopt;
}

}  // namespace ridgeline::kineto
