#include "ui/render/json.h"

#include "machine/hardware/description.h"
#include "report/results/diff_fields.h"
#include "report/results/report_fields.h"
#include "report/results/whatif_fields.h"
#include "ridgeline/diff.h"
#include "ridgeline/whatif.h"

namespace ridgeline {

std::string to_json(const Report& report) { return json_of(report); }
std::string to_json(const WhatIf& whatif) { return json_of(whatif); }
std::string to_json(const Diff& diff) { return json_of(diff); }

void write_gpu(JsonWriter& json, const Gpu& gpu) {
  for (const auto& field : gpu_text_fields()) json.field(field.key, gpu.*field.member);
  for (const auto& field : gpu_number_fields()) json.field(field.key, gpu.*field.member);
}

std::string to_json(const std::vector<Gpu>& gpus) {
  JsonWriter json;
  json.object([&] {
    json.field("schema", kSchema);
    json.key("gpus").objects(gpus, [&](const Gpu& gpu) { write_gpu(json, gpu); });
  });
  return std::move(json).finish();
}

}  // namespace ridgeline
