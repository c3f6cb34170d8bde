#include "search/tune/trial_notes.h"

#include <fmt/core.h>

#include <cstdlib>
#include <filesystem>

#include "base/text.h"
#include "capture/record/spool.h"
#include "search/tune/notes_json.h"

namespace ridgeline {
namespace {

Sample sample(JsonCursor& json) {
  Sample read;
  json.members([&](std::string_view key) {
    if (key == "shape")
      read.shape = read_string(json);
    else if (key == "values")
      read.values = read_list(json, read_number);
    else
      read.is_exact = json.value() == "true";
  });
  return read;
}

Samples samples(JsonCursor& json) { return read_list(json, sample); }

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
    const std::string value = read_string(json);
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
    notes.events = read_list(json, event);
  else if (key == "step_ms")
    notes.step_ms = read_number(json);
  else if (key == "ttft_ms")
    notes.ttft_ms = read_number(json);
  else if (key == "batch_size")
    notes.batch_size = read_number(json);
  else if (key == "token_distances")
    results.token_distances = read_list(json, read_number);
  else if (key == "generates")
    results.generates = json.value() == "true";
  else if (key == "start_up_s")
    notes.start_up_s = read_number(json);
  else if (key == "is_fully_timed")
    notes.is_fully_timed = json.value() == "true";
  else if (key == "last_step")
    notes.last_step = read_number(json);
  else if (key == "pause_share")
    notes.pause_share = read_number(json);
  else if (key == "pause_step")
    notes.pause_step = read_number(json);
  else if (key == "rank")
    notes.rank = read_number(json);
  else if (key == "syncs")
    notes.syncs = read_list(json, read_string);
  else if (key == "weights")
    results.weights = samples(json);
  else if (key == "losses")
    results.losses = read_list(json, read_number);
  else if (key == "gradient_norms")
    results.gradient_norms = read_list(json, read_number);
  else if (key == "calls")
    results.calls = read_list(json, call);
  else if (key == "batches")
    results.batches = read_list(json, samples);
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
    read_members(read_padded(stem + suffix),
                 [&](std::string_view key, JsonCursor& json) { read_member(key, json, notes); });
  }
  return notes;
}

}  // namespace ridgeline
