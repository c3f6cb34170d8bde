#include "search/verify/patch_search.h"

#include <fmt/core.h>

#include <cmath>
#include <filesystem>
#include <utility>

#include "base/lists.h"
#include "base/numbers.h"
#include "base/text.h"
#include "ridgeline/error.h"
#include "search/tune/applicable.h"
#include "search/tune/numerics.h"
#include "search/tune/start_noise.h"
#include "search/tune/trial_predictor.h"
#include "search/verify/patcher.h"

namespace ridgeline {
namespace {

constexpr double kWorthAnEdit = 1.04;
constexpr double kWorthLessPrecision = 1.1;
constexpr double kNewBottleneck = 1.1;   // a gain after which something else may limit the step
constexpr double kBeyondDrift = 1.2;     // so that one timing shows it
constexpr double kStartsToConclude = 6;  // two checks, and two timings of each version

/// A larger budget checks further, so that it may meet an evaluation and edit its loader too.
VerifySettings settings_within(const TuneSettings& tune) {
  VerifySettings settings{.keeps_precision = tune.precision == PrecisionLevel::kExact};
  settings.max_s = tune.budget_s / 30;
  settings.timed_s = std::min(settings.timed_s, tune.budget_s / 100);
  return settings;
}

/// A job's error may quote its arguments, and the result is stored and shared.
std::string without_jobs_words(const std::string& reason) {
  const size_t error = reason.find(" fails: ");
  return error == std::string::npos ? reason : reason.substr(0, error) + " fails, as its log shows";
}

bool has_id(const std::vector<Candidate>& edits, std::string_view id) {
  return std::ranges::count(edits, id, &Candidate::id) > 0;
}

class PatchSearch {
 public:
  PatchSearch(const TuneSettings& settings, const std::string& python, TrialRunner& runner,
              const Say& say)
      : settings_(settings),
        runner_(runner),
        say_(say),
        referee_(runner, settings_within(settings), {}, say),
        patcher_(python, runner) {}

  void choose_edits() {
    referee_.learn_base(patcher_.survey_file());
    const Draft untouched = patcher_.draft({});
    patch_.root = std::filesystem::proximate(untouched.version.root).string();
    patch_.gpu = untouched.gpu;
    patch_.versions = untouched.versions;
    std::vector<Candidate> waiting = untouched.candidates;
    std::erase_if(waiting, [&](const Candidate& edit) { return !is_allowed(edit); });
    if (waiting.empty()) throw Error("the job's own files have no place for an edit that is known");
    if (!referee_.time(leader_)) throw Error("the untouched job could not be timed");
    put_likely_first(waiting);
    const double reserve_s = kStartsToConclude * leader_.last.seconds;
    std::vector<Candidate> idle;
    for (size_t next = 0; next < waiting.size() && !runner_.was_interrupted(); ++next) {
      Candidate edit = waiting[next];
      if (has_id(kept_, edit.instead_of)) continue;
      std::erase_if(patch_.left_out, [&](const PatchEdit& old) { return old.id == edit.id; });
      if (next > 0 && left_s() < (kept_.empty() ? 0 : reserve_s)) {
        leave_out(edit, "there was no time to try it: raise --budget");
      } else if (!try_out(edit)) {
        const bool is_first_try = std::ranges::count(waiting, edit.id, &Candidate::id) == 1;
        if (is_first_try && edit.after_ms > 0) idle.push_back(waiting[next]);
      } else if (edit.before_ms > kNewBottleneck * edit.after_ms) {
        append(waiting, std::exchange(idle, {}));  // what has just gone may have hidden their gain
      }
    }
  }

  void conclude() {
    Draft draft;
    while (true) {
      if (runner_.was_interrupted()) throw Error("the search was interrupted");
      if (kept_.empty()) throw Error("no edit both helped and kept the results");
      draft = patcher_.draft(kept_);
      patch_.agreement = referee_.check(draft.version).agreement;
      if (patch_.agreement->is_same()) break;
      drop_culprit(*std::exchange(patch_.agreement, {}));
    }
    // Afresh, since the search has picked the luckier timings.
    Referee::Timed base{{}, "base"};
    leader_ = {draft.version, "patch"};
    patch_.speed = referee_.race(base, leader_);
    if (!patch_.speed) throw Error("the patched job could not be timed");
    if (!patch_.speed->is_faster()) throw Error("its gain was within the timings' noise");
    const auto weight = [](const PatchEdit& edit) {
      return std::log(edit.before_ms / edit.after_ms);
    };
    for (const Candidate& edit : kept_) {
      patch_.edits.emplace_back(edit).share = share(weight(edit), sum_over(kept_, weight));
      patch_.start_up_s = std::max(patch_.start_up_s, edit.start_up_s - base.last.notes.start_up_s);
    }
    patch_.diff = draft.diff;
  }

  void try_run_time_fixes(const Tuning& tuning) {
    FixSet rest;
    for (const FixChoice& choice : choose_fixes(tuning.trials[tuning.best].apply)) {
      if (!has_id(kept_, choice.fix->id)) rest = rest + choice.fix;
    }
    // These are not offered by themselves, since the same edit has just been tried.
    const FixSet tried = rest.where([&](const Fix* fix) {
      return std::ranges::count(patch_.left_out, fix->id, &PatchEdit::id) > 0;
    });
    if (rest == tried || *tuning.trials[tuning.best].step_ms > kBeyondDrift * patch_.speed->step_ms)
      return;
    say_("the patch with " + join(rest.words(), ", "));
    Referee::Timed more{leader_.version, "run-time"};
    if (!referee_.time(more, {.apply = rest}) || more.last.notes.applied().empty()) return;
    const std::vector<NumericsCheck> checks =
        check_numerics(leader_.last.notes.results, more.last.notes.results,
                       settings_.precision == PrecisionLevel::kLossy);
    if (checks.empty() || !std::ranges::all_of(checks, &NumericsCheck::passes)) return;
    StartNoise noise(drift_between_starts(1));
    noise.learn(patch_.speed->base_timings_ms);
    noise.learn(leader_.steps_ms);
    const Speed speed{leader_.steps_ms, more.steps_ms, patch_.speed->step_ms, more.steps_ms[0],
                      noise.gain(leader_.steps_ms, more.steps_ms, StartNoise::Confidence::k95)};
    if (speed.is_faster()) patch_.run_time = {more.last.notes.applied().words(), speed};
  }

  Patch& patch() { return patch_; }

 private:
  double left_s() const {
    const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - began_;
    return (1 - kShareOfRunTimeSearch) * settings_.budget_s - spent.count();
  }

  /// "compile" names "compile-graphs" too, and so does "cuda-graphs".
  bool is_allowed(const Candidate& edit) const {
    if (edit.changes_precision && settings_.precision == PrecisionLevel::kExact) return false;
    return !any_in(choose_fixes(applicable_choices(settings_.skip)), [&](const FixChoice& skipped) {
      return edit.id.starts_with(skipped.fix->id) ||
             (edit.id.ends_with("graphs") && skipped.fix->id.ends_with("graphs"));
    });
  }

  /// The others may pay only once the model is compiled, and are tried if there is time.
  void put_likely_first(std::vector<Candidate>& edits) const {
    const auto predictor = TrialPredictor::open(leader_.last.recording);
    if (!predictor) return;
    FixSet earlier;
    std::vector<Candidate> likely;
    std::vector<Candidate> unlikely;
    for (Candidate& edit : edits) {
      const auto fix = std::ranges::find(all_fixes(), edit.id, &Fix::id);
      bool may_pay = true;
      // A loader that only just keeps up would hide the gain of every edit after it.
      if (fix != all_fixes().end() && !is_one_of(edit.id, {"compile", "workers"}) &&
          predictor->unknown_of(*fix).empty()) {
        may_pay = predictor->predict(earlier).step_ms >
                  std::sqrt(kWorthAnEdit) * predictor->predict(earlier + *fix).step_ms;
        if (may_pay) earlier = earlier + *fix;
      }
      (may_pay ? likely : unlikely).push_back(std::move(edit));
    }
    edits = std::move(likely);
    append(edits, unlikely);
  }

  void leave_out(PatchEdit edit, const std::string& reason) {
    say_(fmt::format("  not {}: {}", edit.id, reason));
    edit.reason = reason;
    patch_.left_out.push_back(std::move(edit));
  }

  bool try_out(Candidate& edit) {
    say_("edit: " + edit.id);
    std::vector<Candidate> edits = kept_;
    edits.push_back(edit);
    Referee::Timed timed{patcher_.draft(edits).version, edit.id};
    // Compiling may take any time.
    if (!referee_.time(timed,
                       {.max_s = std::max(left_s(), kStartsToConclude * leader_.last.seconds)})) {
      leave_out(edit, timed.last.end == TrialRun::End::kCrashed
                          ? "the job failed; see " + timed.last.log
                          : "it was not timed within the budget");
      return false;
    }
    edit.start_up_s = timed.last.notes.start_up_s;  // later starts find the compiled code
    const auto gain = [&] {
      return geometric_mean(leader_.steps_ms) / geometric_mean(timed.steps_ms);
    };
    const double worth = edit.changes_precision ? kWorthLessPrecision : kWorthAnEdit;
    if (gain() > worth && gain() < kBeyondDrift && referee_.time(leader_)) referee_.time(timed);
    edit.before_ms = geometric_mean(leader_.steps_ms);
    edit.after_ms = geometric_mean(timed.steps_ms);
    if (gain() < worth) {
      leave_out(edit, "it did not help enough");
      return false;
    }
    kept_.push_back(edit);
    leader_ = std::move(timed);
    return true;
  }

  /// The last edit that differs by itself, or else the first.
  void drop_culprit(Agreement agreement) {
    auto culprit = kept_.end() - 1;
    for (; culprit != kept_.begin(); --culprit) {
      const Agreement alone = referee_.check(patcher_.draft({*culprit}).version).agreement;
      if (alone.is_same()) continue;
      agreement = alone;
      break;
    }
    leave_out(*culprit, "the results differ: " + without_jobs_words(agreement.reason));
    kept_.erase(culprit);
  }

  const TuneSettings& settings_;
  TrialRunner& runner_;
  const Say& say_;
  const std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();
  Referee referee_;
  Patcher patcher_;
  std::vector<Candidate> kept_;
  Referee::Timed leader_{{}, "base"};  // the job with the edits that are kept
  Patch patch_;
};

}  // namespace

Patch search_for_patch(const TuneSettings& settings, const Tuning& tuning,
                       const std::string& python, TrialRunner& runner, const Say& say) {
  PatchSearch searching(settings, python, runner, say);
  try {
    searching.choose_edits();
    searching.conclude();
    searching.try_run_time_fixes(tuning);
  } catch (const std::exception& error) {
    if (searching.patch().edits.empty())
      searching.patch().why_none = without_jobs_words(error.what());
  }
  return std::move(searching.patch());
}

}  // namespace ridgeline
