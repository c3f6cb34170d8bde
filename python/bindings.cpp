// The extension module ridgeline._core. Results cross as JSON, which ridgeline/results.py makes
// typed, so that Python and the command can never disagree about a field.

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "record/spool.h"
#include "render/diff.h"
#include "render/terminal.h"
#include "ridgeline/whatif.h"

namespace nb = nanobind;
using namespace ridgeline;

namespace {

Options options_of(const std::string& gpu, std::optional<double> step_ms = {}) {
  return {.gpu = gpu, .step_ms = step_ms, .draws_pictures = true};
}

template <typename Result>
auto answer(const Result& result, const std::string& text) {
  return std::tuple(to_json(result), text + render_warnings(result.warnings, {}), to_html(result));
}

}  // namespace

NB_MODULE(_core, module) {
  using Paths = std::vector<std::string>;
  using Released = nb::call_guard<nb::gil_scoped_release>;
  const nb::exception<Error> error(module, "Error");
  module.attr("version") = RIDGELINE_VERSION;

  module.def(
      "report",
      [](const Paths& paths, const std::string& gpu, std::optional<double> step_ms) {
        const Report result = report(paths, options_of(gpu, step_ms));
        return answer(result, render_report(result, {}, {}));
      },
      nb::arg(), nb::arg(), nb::arg().none(), Released());

  module.def(
      "whatif",
      [](const Paths& paths, const Paths& apply, double batch_scale, const std::string& trace_out,
         const std::string& gpu, std::optional<double> step_ms) {
        const WhatIf result =
            whatif(paths, {apply, batch_scale, trace_out}, options_of(gpu, step_ms));
        return answer(result, render_whatif(result, {}));
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), Released());

  module.def(
      "diff",
      [](const std::string& before, const std::string& after, const std::string& gpu) {
        const Diff result = diff(before, after, options_of(gpu));
        return answer(result, render_diff(result, {}));
      },
      Released());

  nb::class_<Sampler>(module, "Sampler").def(nb::init<>());
  module.def(
      "write_recording",
      [](const std::string& stem, const Sampler* sampler, const std::string& path) {
        write_recording(read_spooled(stem), sampler, path);
      },
      nb::arg(), nb::arg().none(), nb::arg(), Released());
}
