// The extension module ridgeline._core. Results cross as JSON, which ridgeline/results.py makes
// typed, so that Python and the command can never disagree about a field.

#include <fmt/core.h>
#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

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

namespace nb = nanobind;
using namespace ridgeline;

namespace {

template <typename Result>
auto answer(const Result& result, const std::string& text) {
  return std::tuple(to_json(result), text + render_warnings(result.warnings, {}), to_html(result));
}

void bind_questions(nb::module_& module) {
  nb::class_<Options>(module, "Options")
      .def(nb::init<>())
      .def_rw("gpu", &Options::gpu)
      .def_rw("step_ms", &Options::step_ms, nb::arg().none())
      .def_rw("kind", &Options::kind)
      .def_rw("model", &Options::model)
      .def_rw("price", &Options::prices)
      .def_rw("draws_timelines", &Options::draws_timelines);
  nb::class_<Changes>(module, "Changes")
      .def(nb::init<>())
      .def_rw("apply", &Changes::apply)
      .def_rw("batch_scale", &Changes::batch_scale)
      .def_rw("trace_out", &Changes::trace_out)
      .def_rw("on", &Changes::on)
      .def_rw("set", &Changes::set)
      .def_rw("power_limit", &Changes::power_limit_w)
      .def_rw("clock", &Changes::clock_mhz)
      .def_rw("clock_schedule", &Changes::clock_schedule)
      .def_rw("interleave", &Changes::interleave)
      .def_rw("sweep", &Changes::sweep)
      .def_rw("max_slowdown", &Changes::max_slowdown)
      .def_rw("levers", &Changes::levers)
      .def_rw("context_scale", &Changes::context_scale)
      .def_rw("gpus", &Changes::gpus)
      .def_rw("cluster", &Changes::cluster)
      .def_rw("tensor_parallel", &Changes::tensor_parallel)
      .def_rw("pipeline_parallel", &Changes::pipeline_parallel)
      .def_rw("microbatches", &Changes::microbatches)
      .def_rw("sharded", &Changes::sharded)
      .def_rw("slow_rank", &Changes::slow_rank)
      .def_rw("cure_rank", &Changes::cure_rank);
}

}  // namespace

NB_MODULE(_core, module) {
  using Texts = std::vector<std::string>;
  using Released = nb::call_guard<nb::gil_scoped_release>;
  const nb::exception<Error> error(module, "Error");
  error.attr("__module__") = "ridgeline";  // so that one raised on a worker can be unpickled
  module.attr("version") = RIDGELINE_VERSION;
  bind_questions(module);

  module.def(
      "report",
      [](const Texts& paths, const Options& options) {
        const Report result = report(paths, options);
        return answer(result, render_report(result, {}, {}));
      },
      Released());
  module.def(
      "whatif",
      [](const Texts& paths, const Changes& changes, const Options& options) {
        const WhatIf result = whatif(paths, changes, options);
        return answer(result, render_whatif(result, {}));
      },
      Released());
  module.def(
      "diff",
      [](const Texts& before, const std::string& after, const Options& options) {
        const Diff result = diff_runs(before, after, options);
        return answer(result, render_diff(result, {}));
      },
      Released());
  module.def(
      "plan_serving",
      [](const PlanQuestion& question, const Texts& prices) {
        const ServingPlan result = plan_serving(question, prices);
        return answer(result, render_plan(result, {}));
      },
      Released());
  module.def(
      "plan_training",
      [](const PlanQuestion& question, const Texts& prices) {
        const TrainingPlan result = plan_training(question, prices);
        return answer(result, render_plan(result, {}));
      },
      Released());
  module.def("estimate", [](const std::string& kind,
                            const std::map<std::string, std::string>& given) {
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
  });
  module.def("gpus", [] { return to_json(gpus()); });

  module.def("applicable_choices",
             [](const std::vector<std::string>& lists) { return applicable_choices(lists); });
  module.def("expand_folders", &expand_folders);
  module.def("digest", [](const std::string& path, bool must_read, const Options& options) {
    std::string bytes;
    {
      const nb::gil_scoped_release released;
      bytes = digest_file(path, must_read, options);
    }
    return nb::bytes(bytes.data(), bytes.size());
  });
  module.def("report_digests", [](const std::vector<nb::bytes>& given, const Options& options) {
    Texts digests;
    for (const nb::bytes& bytes : given) digests.emplace_back(bytes.c_str(), bytes.size());
    const nb::gil_scoped_release released;
    const Report result = report_digests(digests, options);
    return answer(result, render_report(result, {}, {}));
  });

  module.def("check_recording_path",
             [](const std::string& path) { check_output(path, OutputKind::kRecording); });
  nb::class_<Sampler>(module, "Sampler").def(nb::init<>());
  module.def(
      "write_recording",
      [](const std::string& stem, const Sampler* sampler, const std::string& path) {
        const Spooled spooled = read_spooled(stem);
        write_recording(spooled, samples_of(spooled, sampler), path);
      },
      nb::arg(), nb::arg().none(), nb::arg(), Released());
}
