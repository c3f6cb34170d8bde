// A page is the files of page/ around a result's own JSON and its pictures. Its script makes every
// element, and only ever sets names as text.

#include <cmath>

#include "base/embedded.h"
#include "base/numbers.h"
#include "report/results/pictures.h"
#include "ridgeline/diff.h"
#include "ridgeline/results/diff.h"
#include "ridgeline/results/whatif.h"
#include "ridgeline/whatif.h"
#include "ui/render/json.h"
#include "ui/render/tuning.h"

namespace ridgeline {
namespace {

constexpr size_t kMostRows = 500;
constexpr size_t kMostHeatCells = 8000;
constexpr size_t kMostInsides = 50;
constexpr size_t kLongestText = 300;

void write_lane(JsonWriter& json, const PictureLane& lane) {
  const auto microseconds = [](double ns) { return std::round(ns / 10) / 100; };
  json.field("name", lane.name);
  json.key("slices").array([&] {
    for (const PictureSlice& slice : lane.slices) {
      std::vector<double> numbers{
          microseconds(slice.start_ns),    microseconds(slice.end_ns - slice.start_ns),
          static_cast<double>(slice.name), static_cast<double>(slice.kind),
          slice.is_critical ? 1.0 : 0.0,   static_cast<double>(slice.op)};
      if (slice.events > 1)
        numbers.insert(numbers.end(),
                       {static_cast<double>(slice.events), microseconds(slice.busy_ns)});
      json.value(numbers);
    }
  });
}

std::string to_json(const Pictures& pictures) {
  JsonWriter json(0);
  json.object([&] {
    json.key("names").array([&] {
      for (StringId id = 0; id < pictures.names.size(); ++id) json.value(pictures.names[id]);
    });
    json.key("gpu").object_or_null(pictures.gpu, [&](const Gpu& gpu) { write_gpu(json, gpu); });
    json.key("samples").objects(pictures.samples, [&](const PowerSample& sample) {
      json.field("time_s", sample.time_s);
      json.field("power_w", sample.power_w);
      json.field("sm_mhz", sample.sm_mhz);
    });
    json.key("series").object([&] {
      json.field("steps_each", pictures.series.steps_each);
      json.field("mean_ms", pictures.series.mean_ms);
      json.field("longest_ms", pictures.series.longest_ms);
    });
    json.key("list").objects(pictures.list, [&](const Picture& picture) {
      json.field("fixes", picture.fixes);
      json.field("step_ms", picture.step_ms);
      write_field(json, "step_ms_range", picture.step_ms_range);
      write_field(json, "verdict", picture.verdict);
      write_field(json, "time", picture.time);
      json.key("lanes").objects(picture.lanes,
                                [&](const PictureLane& lane) { write_lane(json, lane); });
    });
  });
  return std::move(json).finish();
}

std::string sources_ending(std::string_view suffix) {
  std::string text;
  for (const embedded::File& file : embedded::page_sources()) {
    if (file.path.ends_with(suffix)) text += file.text;
  }
  return text;
}

std::string page(const std::string& kind, const std::string& result, const Pictures* pictures) {
  std::string data;
  // With no `<` in it, nothing in the data can end its element.
  for (const char c : R"({"kind": ")" + kind + R"(", "result": )" + result + R"(, "pictures": )" +
                          (pictures != nullptr ? to_json(*pictures) : "null") + "}")
    c == '<' ? data.append("\\u003c") : data.append(1, c);
  std::string html = sources_ending(".html");
  // From the last slot to the first, so that no slot is looked for in what was put in.
  for (const auto& [slot, content] : {std::pair{"{{script}}", sources_ending(".js")},
                                      {"{{data}}", data},
                                      {"{{style}}", sources_ending(".css")}})
    html.replace(html.find(slot), std::string_view(slot).size(), content);
  return html;
}

template <typename Rows, typename... Members>
void shorten(Rows& rows, Members... texts) {
  rows.resize(std::min(rows.size(), kMostRows));
  for (auto& row : rows) (((row.*texts).resize(std::min((row.*texts).size(), kLongestText))), ...);
}

}  // namespace

std::string to_html(const Report& report) {
  Report shown = report;
  shown.critical_path.clear();
  shown.idle.clear();
  shorten(shown.ops, &OpRow::name, &OpRow::shapes);
  shorten(shown.kernels, &KernelRow::name, &KernelRow::short_name);
  for (size_t i = kMostInsides; i < shown.kernels.size(); ++i) shown.kernels[i].inside.reset();
  shorten(shown.annotations, &Row::name);
  shorten(shown.host, &HostRow::function, &HostRow::file);
  shorten(shown.sources, &SourceRow::function, &SourceRow::file);
  for (RankSummary& rank : shown.ranks)
    rank.steps.resize(std::min(rank.steps.size(), 1 + kMostHeatCells / shown.ranks.size()));
  return page("report", to_json(shown), report.pictures.get());
}

std::string to_html(const WhatIf& whatif) {
  WhatIf shown = whatif;
  shown.before.critical_path.clear();
  shown.after.critical_path.clear();
  return page("whatif", to_json(shown), whatif.pictures.get());
}

std::string to_html(const Tuning& tuning) {
  // A page is for others to see, and no rule finds every secret among a job's arguments.
  Tuning shown = tuning;
  shown.command = {"COMMAND..."};
  return page("tune", to_json(shown), nullptr);
}

std::string to_html(const Diff& diff) { return page("diff", to_json(diff), diff.pictures.get()); }

}  // namespace ridgeline
