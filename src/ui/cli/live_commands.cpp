#include "ui/cli/live_commands.h"

#include <fmt/core.h>

#include <cmath>

#include "base/io/output_file.h"
#include "base/text.h"
#include "capture/record/job_setup.h"
#include "report/ranks/hang_judge.h"
#include "ridgeline/error.h"
#include "ui/cli/attachment.h"
#include "ui/cli/commands.h"
#include "ui/cli/console.h"
#include "ui/render/attachment.h"
#include "ui/render/hang.h"

namespace ridgeline::cli {
namespace {

class HangAlarm {
 public:
  explicit HangAlarm(double patience_s) : judge_(patience_s) {}

  const std::vector<RankState>* operator()(std::vector<RankState> states, bool is_last,
                                           bool was_ended) {
    judge_.look(std::move(states), is_last, was_ended);
    const std::vector<RankState>* hung = judge_.hung();
    const std::optional<Hang> hang =
        hung == nullptr ? std::nullopt : describe_hang(*hung, blame_for_standstill(*hung));
    if (!hang && said_) {
      say("the job is making progress again, so that was only a pause. If such pauses are usual, "
          "raise --hang-after.");
      said_.reset();
    }
    if (hang && !is_last) announce(*hang);
    return hung;
  }

 private:
  void announce(const Hang& hang) {
    constexpr double kRemindAfter = 4;  // times as long
    const bool is_new = !said_ || said_->ranks != hang.ranks || said_->cause != hang.cause;
    if (!is_new &&
        hang.seconds.value_or(0) < kRemindAfter * std::max(1.0, said_->seconds.value_or(0)))
      return;
    said_ = hang;
    if (!is_new) return say(hang.evidence);
    // Each line stands alone, as the job's own may come between them.
    Screen screen({.width = 1000});
    write_hang(screen, hang);
    const std::string text = std::move(screen).finish();
    for (const std::string_view line : split(text, '\n')) {
      if (!line.empty()) say(line);
    }
  }

  HangJudge judge_;
  std::optional<Hang> said_;
};

}  // namespace

decltype(WatchSettings::judge) hang_alarm(double patience_s) { return HangAlarm(patience_s); }

void run_attach(const AttachFlags& flags) {
  std::optional<OutputFolder> output;
  if (!flags.folder.empty()) output.emplace(flags.folder, "");
  const JobSamples job = sample_job(flags.pid, static_cast<int>(std::ceil(flags.seconds)));
  Attachment result = describe_samples(flags.pid, job);
  const bool stands_still =
      result.hang || std::ranges::count(result.warnings, "all-wait", &Note::id) > 0;
  if (!job.spool.empty() && !stands_still) {
    try {
      if (!output) output.emplace("", "ridgeline");
      say("the job runs under `ridgeline run`, so a few of its steps are profiled again.");
      result.recordings = record_again(job.spool, output->path());
    } catch (const Error& error) {
      result.warnings.push_back(
          {"not-recorded", 1, std::string("There is no new recording: ") + error.what()});
    }
  }
  // Recordings have their folder to themselves, so that `report` can be given it.
  if (!flags.folder.empty() && result.recordings.empty())
    write_file(output->path() + "/attach.json", to_json(result));
  print(stdout, flags.json ? to_json(result) : render_attachment(result, style_for(stdout)));
  print(stderr, render_warnings(result.warnings, style_for(stderr)));
  if (result.recordings.empty()) return;
  say("saved " + join(result.recordings, ", "));
  if (flags.json) return;
  print(stdout, "\n");
  run_report({{{}, result.recordings}});
}

}  // namespace ridgeline::cli
