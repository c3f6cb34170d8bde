// What ridgeline/_core.py calls. Results cross as JSON, which ridgeline/results.py makes typed, so
// that Python and the command can never disagree about a field.

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <memory>
#include <mutex>
#include <variant>

#include "base/io/files.h"
#include "base/io/output_check.h"
#include "capture/record/spool.h"
#include "ridgeline/diff.h"
#include "ridgeline/whatif.h"
#include "search/plan/estimate_fields.h"
#include "search/tune/applicable.h"
#include "ui/api/diff_runs.h"
#include "ui/api/fleet.h"
#include "ui/render/diff.h"
#include "ui/render/json.h"
#include "ui/render/plans.h"
#include "ui/render/terminal.h"
#include "wire.h"

namespace ridgeline {
namespace {

using Texts = std::vector<std::string>;
using Keywords = std::map<std::string, wire::Value>;

/// A keyword is unknown, or its value is of the wrong kind.
struct BadKeyword {
  std::string name;
  Texts known;
};

template <typename Question>
using Fields =
    std::map<std::string,
             std::variant<bool Question::*, int Question::*, double Question::*,
                          std::string Question::*, Texts Question::*,
                          std::optional<int> Question::*, std::optional<double> Question::*>>;

const Fields<Options> kOptions = {
    {"gpu", &Options::gpu},     {"step_ms", &Options::step_ms}, {"kind", &Options::kind},
    {"model", &Options::model}, {"price", &Options::prices},
};

const Fields<Changes> kChanges = {
    {"apply", &Changes::apply},
    {"batch_scale", &Changes::batch_scale},
    {"trace_out", &Changes::trace_out},
    {"on", &Changes::on},
    {"set", &Changes::set},
    {"power_limit", &Changes::power_limit_w},
    {"clock", &Changes::clock_mhz},
    {"clock_schedule", &Changes::clock_schedule},
    {"interleave", &Changes::interleave},
    {"sweep", &Changes::sweep},
    {"max_slowdown", &Changes::max_slowdown},
    {"levers", &Changes::levers},
    {"context_scale", &Changes::context_scale},
    {"gpus", &Changes::gpus},
    {"cluster", &Changes::cluster},
    {"tensor_parallel", &Changes::tensor_parallel},
    {"pipeline_parallel", &Changes::pipeline_parallel},
    {"microbatches", &Changes::microbatches},
    {"sharded", &Changes::sharded},
    {"slow_rank", &Changes::slow_rank},
    {"cure_rank", &Changes::cure_rank},
};

/// A keyword whose value is None leaves the default.
template <typename Question>
Question filled(const Fields<Question>& fields, const Keywords& keywords, Question question = {}) {
  Texts known;
  for (const auto& field : fields) known.push_back(field.first);
  for (const auto& keyword : keywords) {
    const auto field = fields.find(keyword.first);
    if (field == fields.end()) throw BadKeyword{keyword.first, known};
    if (keyword.second.kind == wire::Kind::kNone) continue;
    try {
      std::visit([&](auto member) { wire::read(keyword.second, question.*member); }, field->second);
    } catch (const wire::Mismatch&) {
      throw BadKeyword{keyword.first, known};
    }
  }
  return question;
}

Options options_of(const Keywords& keywords) {
  return filled(kOptions, keywords, {.draws_timelines = true});
}

template <typename Result>
auto answer(const Result& result, const std::string& text) {
  return std::tuple(to_json(result), text + render_warnings(result.warnings, {}), to_html(result));
}

auto checked_estimate(const std::string& kind, const PlanQuestion& given) {
  const Cells cells(given.begin(), given.end());
  for (const auto& [column, value] : cells) {
    if (std::ranges::count(estimate_columns(), column, &EstimateColumn::name) == 0)
      throw Error("estimate has no argument " + column + ". See `ridgeline estimate --help`.");
  }
  const Estimated result = estimate(kind, cells);
  for (const auto& [column, value] : cells) {
    if (const std::string reason = why_unused(kind, cells, column); !reason.empty())
      throw Error(fmt::format("{} has no effect here: {}. Leave it out.", column, reason));
  }
  return std::tuple(json_of(result), result.warnings);
}

/// The sampler of each recording in progress, by the stem of its spooled files.
class Samplers {
 public:
  void start(const std::string& stem) {
    auto sampler = std::make_unique<Sampler>();
    const std::scoped_lock lock(mutex_);
    by_stem_[stem] = std::move(sampler);
  }

  /// Null if there is none.
  std::unique_ptr<Sampler> take(const std::string& stem) {
    const std::scoped_lock lock(mutex_);
    const auto node = by_stem_.extract(stem);
    return node ? std::move(node.mapped()) : nullptr;
  }

 private:
  std::mutex mutex_;
  std::map<std::string, std::unique_ptr<Sampler>> by_stem_;
};

/// Never destroyed: a forked worker that exits must not wait for a thread that only its parent has.
Samplers& samplers() {
  static auto& all = *new Samplers;
  return all;
}

/// Takes its arguments, and gives its result, as they are on the wire.
using Call = std::function<std::string(std::string_view)>;

template <typename Result, typename... Parameters>
Call wired(Result (*function)(Parameters...)) {
  return [function](std::string_view bytes) {
    const std::vector<wire::Value> values = wire::split(bytes);
    std::tuple<std::decay_t<Parameters>...> arguments;
    size_t next = 0;
    std::apply([&](auto&... each) { (wire::read(values.at(next++), each), ...); }, arguments);
    if constexpr (std::is_void_v<Result>) {
      std::apply(function, arguments);
      return wire::write(wire::Kind::kNone, "");
    } else {
      return wire::write(std::apply(function, arguments));
    }
  };
}

const std::map<std::string, Call> kCalls = {
    {"version", wired(+[] { return RIDGELINE_VERSION; })},
    {"report", wired(+[](const Texts& paths, const Keywords& options) {
       const Report result = report(paths, options_of(options));
       return answer(result, render_report(result, {}, {}));
     })},
    {"whatif", wired(+[](const Texts& paths, const Keywords& changes, const Keywords& options) {
       const WhatIf result = whatif(paths, filled(kChanges, changes), options_of(options));
       return answer(result, render_whatif(result, {}));
     })},
    {"diff", wired(+[](const Texts& before, const std::string& after, const Keywords& options) {
       const Diff result = diff_runs(before, after, options_of(options));
       return answer(result, render_diff(result, {}));
     })},
    {"plan_serving", wired(+[](const PlanQuestion& question, const Texts& prices) {
       const ServingPlan result = plan_serving(question, prices);
       return answer(result, render_plan(result, {}));
     })},
    {"plan_training", wired(+[](const PlanQuestion& question, const Texts& prices) {
       const TrainingPlan result = plan_training(question, prices);
       return answer(result, render_plan(result, {}));
     })},
    {"estimate", wired(checked_estimate)},
    {"gpus", wired(+[] { return to_json(gpus()); })},
    {"applicable_choices", wired(+[](const Texts& lists) { return applicable_choices(lists); })},
    {"expand_folders", wired(expand_folders)},
    {"digest", wired(+[](const std::string& path, bool must_read, const Keywords& options) {
       return digest_file(path, must_read, options_of(options));
     })},
    {"report_digests", wired(+[](const Texts& digests, const Keywords& options) {
       const Report result = report_digests(digests, options_of(options));
       return answer(result, render_report(result, {}, {}));
     })},
    {"check_recording_path",
     wired(+[](const std::string& path) { check_output(path, OutputKind::kRecording); })},
    {"start_sampler", wired(+[](const std::string& stem) { samplers().start(stem); })},
    {"stop_sampler", wired(+[](const std::string& stem) { samplers().take(stem); })},
    {"write_recording", wired(+[](const std::string& stem, const std::string& path) {
       const Spooled spooled = read_spooled(stem);
       write_recording(spooled, samples_of(spooled, samplers().take(stem).get()), path);
     })},
};

/// The outcome's name, and the result or what went wrong.
std::string outcome_of(const char* name, std::string_view arguments) {
  try {
    return wire::write("ok") + kCalls.at(name)(arguments);
  } catch (const BadKeyword& bad) {
    return wire::write("bad keyword") + wire::write(std::tuple(bad.name, bad.known));
  } catch (const wire::Mismatch& mismatch) {
    return wire::write("mismatch") + wire::write(mismatch.what());
  } catch (const Error& error) {
    return wire::write("error") + wire::write(error.what());
  } catch (const std::bad_alloc& error) {
    return wire::write("no memory") + wire::write(error.what());
  } catch (const std::exception& error) {
    return wire::write("fault") + wire::write(error.what());
  }
}

}  // namespace
}  // namespace ridgeline

/// `size` comes as that of the arguments, and leaves as that of the reply, which lasts until this
/// thread's next call.
extern "C" const char* ridgeline_call(const char* name, const char* arguments, size_t* size) {
  thread_local std::string reply;
  reply = ridgeline::outcome_of(name, {arguments, *size});
  *size = reply.size();
  return reply.data();
}
