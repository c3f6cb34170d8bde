#include "render/json.h"
#include "ridgeline/diff.h"

namespace ridgeline {

std::string to_json(const Diff& diff) {
  JsonWriter json;
  const auto side = [&](const char* key, const DiffSide& of) {
    json.key(key).object([&] {
      json.field("path", of.path);
      json.field("gpu", or_null(of.gpu));
      json.field("step_ms", of.step_ms);
      write_range(json, "step_ms_range", of.step_ms_range);
      json.field("measured", of.is_measured);
      json.field("kernels", of.kernels);
      json.field("energy_j", of.energy_j);
      json.field("peak_mib", of.peak_memory_mib);
      write_verdict(json, of.verdict);
      write_time(json, "time", of.time);
    });
  };
  const auto cause = [&](const DiffCause& of) {
    json.field("kind", of.kind);
    json.field("name", of.name);
    json.field("class", or_null(of.op_class));
    json.field("before_ms", of.before_ms);
    json.field("after_ms", of.after_ms);
    json.field("change_ms", of.after_ms - of.before_ms);
    json.field("before", of.before);
    json.field("after", of.after);
  };
  json.object([&] {
    json.field("schema", kSchema);
    side("before", diff.before);
    side("after", diff.after);
    json.field("change_fraction", diff.change_fraction);
    json.field("noise_fraction", diff.noise_fraction);
    json.field("significant", diff.is_significant);
    json.key("causes").objects(diff.causes, cause);
    json.key("classes").objects(diff.classes, cause);
    write_warnings(json, diff.warnings);
  });
  return std::move(json).finish();
}

}  // namespace ridgeline
