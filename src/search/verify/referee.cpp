#include "search/verify/referee.h"

#include <fmt/core.h>

#include <cmath>
#include <filesystem>

#include "base/io/json_writer.h"
#include "base/units.h"
#include "ridgeline/error.h"
#include "search/tune/start_noise.h"
#include "search/tune/state.h"

namespace ridgeline {
namespace {

using End = TrialRun::End;
using Clock = std::chrono::steady_clock;

constexpr double kPatienceS = 1800;  // for a start to load, compile and take its steps
constexpr double kNoLimit = 1e15;

/// Ranks reach a limit of time at different steps, and the later ones then wait for ever.
auto checked_enough() {
  return [first = std::optional<Clock::time_point>()](const std::string& spool) mutable {
    constexpr std::chrono::seconds kForOtherRanks(3);
    const auto [processes, at_limit] = check_progress(spool);
    if (at_limit > 0 && !first) first = Clock::now();
    return first && (at_limit == processes || Clock::now() > *first + kForOtherRanks);
  };
}

double drift_of(const Referee::Timed& base, const Referee::Timed& edited) {
  const auto host_share = [](const Referee::Timed& of) {
    const auto predictor = TrialPredictor::open(of.last.recording);
    return predictor ? predictor->host_boundness() : 1;
  };
  return drift_between_starts(std::max(host_share(base), host_share(edited)));
}

/// A pause comes every so many steps, so the faster of the two may meet one that the other does
/// not.
double steps_for_both(const Referee::Timed& base, const Referee::Timed& edited) {
  constexpr double kWeightyPause = 0.1;
  constexpr double kMaxTimedMs = 40e3;
  const TrialNotes& own = base.last.notes;
  const TrialNotes& theirs = edited.last.notes;
  const double steps = std::max(own.last_step, theirs.last_step);
  const bool is_needed = std::max(own.pause_share, theirs.pause_share) >= kWeightyPause;
  return is_needed && steps * std::max(*own.step_ms, *theirs.step_ms) < kMaxTimedMs ? steps : 0;
}

}  // namespace

Referee::Referee(TrialRunner& runner, const VerifySettings& settings, JobVersion base, Say say)
    : runner_(runner), settings_(settings), base_(std::move(base)), say_(std::move(say)) {}

void Referee::learn_base(const std::string& survey) {
  if (!base_notes_.empty()) return;
  say_("checking the base");
  CheckRun base = start({.name = "base", .version = base_, .survey = survey});
  if (base.run.end == End::kCrashed) throw Error("the base fails: " + base.run.error);
  if (base.notes.empty()) {
    throw Error(
        "the base took no step that can be compared. verify needs a PyTorch job that trains or "
        "calls "
        "a module, and Python must not run with -I, -E or -S.");
  }
  base_notes_ = std::move(base.notes);
}

Referee::Finding Referee::check(const JobVersion& edited) {
  learn_base();
  say_("checking the edit, over " +
       format_count(static_cast<double>(base_notes_.front().steps.size()), "step"));
  const CheckRun edit = start({.name = "edit", .version = edited, .follows_lines = true});
  if (edit.run.end == End::kCrashed || edit.run.end == End::kOutOfTime) {
    Agreement failed = agreement_of(base_notes_, {}, {}, false);
    failed.reason = edit.run.end == End::kCrashed ? "the edit fails: " + edit.run.error
                                                  : "the edit does not finish the base's steps";
    return {failed};
  }
  Agreement agreement = agreement_of(base_notes_, edit.notes, {}, settings_.keeps_precision);
  if (const std::optional<Nudge> nudge = nudge_to_explain(agreement, base_notes_, edit.notes)) {
    const auto [control, is_new] = controls_.try_emplace({nudge->error, nudge->after_steps});
    if (is_new) {
      say_("control: how far do the job's own steps amplify rounding?");
      control->second = start({.name = "control", .version = base_, .nudge = *nudge}).notes;
    }
    agreement = agreement_of(base_notes_, edit.notes, control->second, settings_.keeps_precision);
  }
  return {agreement, edit.lines_not_run};
}

std::string Referee::words_for_hooks(const CheckRequest& request) const {
  // One more shows whether the edit goes on where the base has ended.
  double items = base_notes_.empty() ? kNoLimit : 0;
  for (const CheckNotes& notes : base_notes_)
    items = std::max(items, notes.items() + (notes.has_exited ? 1 : 0));
  JsonWriter json(0);
  json.object([&] {
    json.key("limits").object([&] {
      json.field("steps",
                 base_notes_.empty() ? static_cast<double>(settings_.max_steps) : kNoLimit);
      json.field("items", items);
      json.field("seconds", base_notes_.empty() ? settings_.max_s : kNoLimit);
    });
    json.key("nudge").object([&] {
      json.field("error", request.nudge.error);
      json.field("after_steps", request.nudge.after_steps);
    });
    json.field("root", base_.root);
    json.field("base_folder", request.follows_lines ? base_.folder : "");
    json.field("surveys", !request.survey.empty());
  });
  return std::move(json).finish();
}

Referee::CheckRun Referee::start(const CheckRequest& request) {
  CheckRun check;
  const std::chrono::duration<double> patience(kPatienceS + 4 * settings_.max_s);
  check.run = runner_.launch(
      {.name = numbered("check-" + request.name),
       .version = request.version,
       .variables = {{"RIDGELINE_CHECK", words_for_hooks(request)}},
       .deadline = Clock::now() + std::chrono::duration_cast<Clock::duration>(patience),
       .is_done = checked_enough(),
       .collect = [&](const std::string& spool, TrialRun& run) {
         check.notes = read_check_notes(spool);
         check.lines_not_run = read_lines_not_run(spool);
         // A launcher may take the end of one rank for a failure.
         if (run.end == End::kCrashed && check_progress(spool).second > 0) run.end = End::kTimed;
         if (!request.survey.empty() && std::filesystem::exists(spool + "/survey.json"))
           std::filesystem::copy_file(spool + "/survey.json", request.survey);
       }});
  if (check.run.end == End::kInterrupted)
    throw Error("interrupted before the results were compared.");
  return check;
}

bool Referee::time(Timed& timed, TrialRequest request) {
  if (runner_.was_interrupted()) return false;
  if (request.max_s == 0) request.max_s = kPatienceS;
  request.version = timed.version;
  request.name = numbered("time-" + timed.name);
  request.timed_s = settings_.timed_s;
  timed.last = runner_.run(request);
  if (timed.last.end != End::kTimed) return false;
  timed.steps_ms.push_back(*timed.last.notes.step_ms);
  say_(fmt::format("  {}: {} per step", timed.name, format_ms(timed.steps_ms.back())));
  return true;
}

std::optional<Speed> Referee::race(Timed& base, Timed& edited) {
  say_("timing the two in turn");
  if (!time(base) || !time(edited)) return std::nullopt;
  const double min_steps = steps_for_both(base, edited);
  for (Timed* one : {&base, &edited}) {
    if (one->last.notes.last_step < min_steps) one->steps_ms.clear();
  }
  const double drift = drift_of(base, edited);
  // The order turns in each round, so that a steady drift of the machine cancels.
  for (std::pair order(&edited, &base);; std::swap(order.first, order.second)) {
    if (!time(*order.first, {.min_steps = min_steps}) ||
        !time(*order.second, {.min_steps = min_steps}))
      return std::nullopt;
    StartNoise noise(drift);
    noise.learn(base.steps_ms);
    noise.learn(edited.steps_ms);
    Speed speed{base.steps_ms, edited.steps_ms, geometric_mean(base.steps_ms),
                geometric_mean(edited.steps_ms),
                noise.gain(base.steps_ms, edited.steps_ms, StartNoise::Confidence::k95)};
    if (speed.is_faster() || speed.is_slower() || std::abs(std::log(speed.speedup())) < drift ||
        edited.steps_ms.size() >= kMaxStartsOfTrial)
      return speed;
  }
}

std::string Referee::numbered(const std::string& name) {
  return fmt::format("{}{}", name, ++starts_[name]);
}

}  // namespace ridgeline
