#include "frontends/script/whole_run_json.h"

#include <cmath>

#include "base/numbers.h"
#include "decode/json_file.h"
#include "frontends/script/op_log.h"

namespace ridgeline {
namespace {

class Members {
 public:
  explicit Members(std::string_view object) : object_(object) {}

  explicit operator bool() const { return object_.starts_with('{'); }
  std::string_view json(std::string_view key) const { return member_of(object_, {key}); }
  Members object(std::string_view key) const { return Members(json(key)); }
  std::string text(std::string_view key) const { return unescape(json(key)).text; }
  bool truth(std::string_view key) const { return json(key) == "true"; }
  double count(std::string_view key) const { return static_cast<double>(logged_count(json(key))); }
  double mib(std::string_view key) const { return count(key) / kBytesPerMib; }
  std::vector<double> counts(std::string_view key) const {
    std::vector<double> found;
    for_each_item(json(key), [&](std::string_view item) {
      found.push_back(static_cast<double>(logged_count(item)));
    });
    return found;
  }

 private:
  std::string_view object_;
};

BatchSetting setting_in(const Members& setting) {
  return {setting.text("id"), setting.text("name"), setting.count("value")};
}

FitSearch search_in(const Members& given) {
  FitSearch search{.largest_batch = given.count("largest_batch"),
                   .largest_batch_peak_mib = given.mib("peak_bytes"),
                   .may_fit_more = given.truth("may_fit_more")};
  if (const Members setting = given.object("setting")) search.setting = setting_in(setting);
  for_each_item(given.json("remedies"), [&](std::string_view item) {
    const Members remedy(item);
    search.remedies.push_back(
        {remedy.text("id"), remedy.mib("peak_bytes"), remedy.text("cost"), remedy.text("how")});
  });
  return search;
}

void write_bytes(JsonWriter& json, std::string_view key, double mib) {
  json.field(key, std::llround(mib * kBytesPerMib));
}

void write_search(JsonWriter& json, const FitSearch& search) {
  json.key("setting").object_or_null(search.setting, [&](const BatchSetting& setting) {
    json.field("name", setting.name);
    json.field("value", std::llround(setting.value));
  });
  json.field("largest_batch", std::llround(search.largest_batch));
  write_bytes(json, "peak_bytes", search.largest_batch_peak_mib);
  json.field("may_fit_more", search.may_fit_more);
  json.key("remedies").objects(search.remedies, [&](const MemoryRemedy& remedy) {
    json.field("id", remedy.id);
    write_bytes(json, "peak_bytes", remedy.peak_mib);
    json.field("cost", remedy.cost);
    json.field("how", remedy.how);
  });
}

}  // namespace

WholeRun read_whole_run(std::string_view object) {
  const Members given(object);
  WholeRun run{.peak_mib = given.mib("peak_bytes"),
               .peak_phase = given.text("peak_phase"),
               .peak_source = given.text("peak_source"),
               .stranded_mib = given.mib("stranded_bytes"),
               .unseen = given.text("unseen"),
               .weights_mib = given.mib("weight_bytes"),
               .run_steps = given.count("run_steps"),
               .step_samples = given.count("step_samples"),
               .step_tokens = given.count("step_tokens"),
               .input_elements = given.count("input_elements"),
               .dataset_samples = given.count("dataset_samples"),
               .fp32_weights_mib = given.mib("fp32_weight_bytes"),
               .gpus = given.count("gpus"),
               .trains = given.truth("trains"),
               .is_sharded = given.truth("is_sharded"),
               .inputs_vary = given.truth("inputs_vary")};
  if (const Members growth = given.object("growth"))
    run.growth = {growth.text("source"), growth.mib("step_bytes"), growth.truth("keeps_graphs"),
                  growth.count("full_at_step")};
  if (const Members search = given.object("search")) run.search = search_in(search);
  for_each_item(given.json("settings"),
                [&](std::string_view item) { run.settings.push_back(setting_in(Members(item))); });
  run.samples_by_step = given.counts("samples_by_step");
  run.tokens_by_step = given.counts("tokens_by_step");
  for_each_item(given.json("applied"),
                [&](std::string_view fix) { run.applied.emplace_back(fix); });
  return run;
}

void write_whole_run(JsonWriter& json, const WholeRun& run) {
  write_bytes(json, "peak_bytes", run.peak_mib);
  json.field("peak_phase", run.peak_phase);
  json.field("peak_source", run.peak_source);
  write_bytes(json, "stranded_bytes", run.stranded_mib);
  json.field("unseen", run.unseen);
  write_bytes(json, "weight_bytes", run.weights_mib);
  json.field("run_steps", std::llround(run.run_steps));
  json.field("step_samples", std::llround(run.step_samples));
  json.field("step_tokens", std::llround(run.step_tokens));
  json.key("growth").object_or_null(run.growth, [&](const MemoryGrowth& growth) {
    json.field("source", growth.source);
    write_bytes(json, "step_bytes", growth.step_mib);
    json.field("keeps_graphs", growth.keeps_graphs);
    json.field("full_at_step", std::llround(growth.full_at_step.value_or(0)));
  });
  json.key("search").object_or_null(run.search,
                                    [&](const FitSearch& search) { write_search(json, search); });
}

}  // namespace ridgeline
