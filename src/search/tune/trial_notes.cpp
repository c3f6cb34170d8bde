#include "search/tune/trial_notes.h"

#include <fmt/core.h>

#include <cstdlib>
#include <filesystem>

#include "base/io/json_cursor.h"
#include "base/text.h"
#include "capture/record/spool.h"

namespace ridgeline {
namespace {

/// Python writes NaN and Infinity bare, which strtod reads.
double number(JsonCursor& json) { return std::strtod(std::string(json.value()).c_str(), nullptr); }
std::string text(JsonCursor& json) { return unescape(json.value()).text; }

template <typename Read>
auto list(JsonCursor& json, Read read) {
  std::vector<decltype(read(json))> items;
  json.items([&] { items.push_back(read(json)); });
  return items;
}

Sample sample(JsonCursor& json) {
  Sample read;
  json.members([&](std::string_view key) {
    if (key == "shape")
      read.shape = text(json);
    else if (key == "values")
      read.values = list(json, number);
    else
      read.is_exact = json.value() == "true";
  });
  return read;
}

Samples samples(JsonCursor& json) { return list(json, sample); }

Results::Call call(JsonCursor& json) {
  Results::Call read;
  json.members([&](std::string_view key) {
    (key == "inputs" ? read.inputs : read.outputs) = samples(json);
  });
  return read;
}

FixEvent event(JsonCursor& json) {
  const Words outcomes{"applied", "unused", "declined", "failed"};
  FixEvent read;
  json.members([&](std::string_view key) {
    const std::string value = text(json);
    if (key == "fix") read.fix = choose_fixes({&value, 1}).at(0).fix;
    if (key == "outcome")
      read.outcome = FixEvent::Outcome(std::ranges::find(outcomes, value) - outcomes.begin());
    if (key == "text") read.text = value;
    if (key == "subject") read.subject = value;
    if (key == "file") read.file = value;
    if (key == "line") read.line = std::strtod(value.c_str(), nullptr);
  });
  return read;
}

void read_member(std::string_view key, JsonCursor& json, TrialNotes& notes) {
  Results& results = notes.results;
  if (key == "events")
    notes.events = list(json, event);
  else if (key == "step_ms")
    notes.step_ms = number(json);
  else if (key == "ttft_ms")
    notes.ttft_ms = number(json);
  else if (key == "batch_size")
    notes.batch_size = number(json);
  else if (key == "token_distances")
    results.token_distances = list(json, number);
  else if (key == "generates")
    results.generates = json.value() == "true";
  else if (key == "start_up_s")
    notes.start_up_s = number(json);
  else if (key == "is_fully_timed")
    notes.is_fully_timed = json.value() == "true";
  else if (key == "last_step")
    notes.last_step = number(json);
  else if (key == "pause_share")
    notes.pause_share = number(json);
  else if (key == "pause_step")
    notes.pause_step = number(json);
  else if (key == "rank")
    notes.rank = number(json);
  else if (key == "syncs")
    notes.syncs = list(json, text);
  else if (key == "weights")
    results.weights = samples(json);
  else if (key == "losses")
    results.losses = list(json, number);
  else if (key == "gradient_norms")
    results.gradient_norms = list(json, number);
  else if (key == "calls")
    results.calls = list(json, call);
  else if (key == "batches")
    results.batches = list(json, samples);
  else if (key == "is_random")
    results.is_random = json.value() == "true";
  else
    json.value();
}

}  // namespace

std::string FixEvent::place() const {
  if (file.empty()) return subject;
  return fmt::format("{}{}({:.0f})", subject.empty() ? "" : subject + ", at ", file, line);
}

FixSet TrialNotes::applied() const {
  FixSet fixes;
  for (const FixEvent& one : events) {
    if (one.outcome == FixEvent::Outcome::kApplied) fixes = fixes + one.fix;
  }
  return fixes;
}

TrialNotes read_trial_notes(const std::string& stem) {
  TrialNotes notes;
  for (const char* suffix : {".ledger", ".trial"}) {
    if (!std::filesystem::exists(stem + suffix)) continue;
    const std::string content = read_padded(stem + suffix);
    JsonCursor json({content.data(), content.size() - scan::kPadding});
    json.members([&](std::string_view key) { read_member(key, json, notes); });
  }
  return notes;
}

}  // namespace ridgeline
