// A page is the files of page/ around a result's own JSON and its views. Its script makes every
// element, and only ever sets names as text.

#include <fmt/core.h>

#include <cmath>

#include "base/embedded.h"
#include "base/lists.h"
#include "base/numbers.h"
#include "base/text.h"
#include "report/results/view_types.h"
#include "ridgeline/diff.h"
#include "ridgeline/results/diff.h"
#include "ridgeline/results/whatif.h"
#include "ridgeline/whatif.h"
#include "ui/render/json.h"
#include "ui/render/plans.h"
#include "ui/render/tuning.h"
#include "ui/render/verification.h"

namespace ridgeline {
namespace {

constexpr size_t kMaxRows = 500;
constexpr size_t kMaxHeatCells = 8000;
constexpr size_t kMaxInsides = 50;
constexpr size_t kMaxText = 300;

void write_lane(JsonWriter& json, const ViewLane& lane) {
  const auto microseconds = [](double ns) { return std::round(ns / 10) / 100; };
  json.field("name", lane.name);
  json.field("group", lane.group);
  json.key("slices").array([&] {
    for (const ViewSlice& slice : lane.slices) {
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

std::string to_json(const TimelineViews& views) {
  JsonWriter json(0);
  json.object([&] {
    json.key("names").array([&] {
      for (StringId id = 0; id < views.names.size(); ++id) json.value(views.names[id]);
    });
    json.key("gpu").object_or_null(views.gpu, [&](const Gpu& gpu) { write_gpu(json, gpu); });
    json.key("samples").objects(views.samples, [&](const PowerSample& sample) {
      json.field("time_s", sample.time_s);
      json.field("power_w", sample.power_w);
      json.field("sm_mhz", sample.sm_mhz);
    });
    json.key("series").object([&] {
      json.field("steps_each", views.series.steps_each);
      json.field("mean_ms", views.series.mean_ms);
      json.field("longest_ms", views.series.longest_ms);
    });
    json.key("list").objects(views.list, [&](const TimelineView& view) {
      json.field("fixes", view.fixes);
      json.field("step_ms", view.step_ms);
      write_field(json, "step_ms_range", view.step_ms_range);
      write_field(json, "verdict", view.verdict);
      write_field(json, "time", view.time);
      json.key("lanes").objects(view.lanes, [&](const ViewLane& lane) { write_lane(json, lane); });
    });
  });
  return std::move(json).finish();
}

/// The page's files whose names have one of these ends, in order.
std::string sources(Words ends) {
  std::string text;
  for (const embedded::File& file : embedded::page_sources()) {
    if (any_in(ends, [&](std::string_view end) { return file.path.ends_with(end); }))
      text += file.text;
  }
  return text;
}

std::string page_around(const std::string& json, Words scripts) {
  std::string data;
  // With no `<` in it, nothing in the data can end its element.
  for (const char c : json) c == '<' ? data.append("\\u003c") : data.append(1, c);
  std::string html = sources({".html"});
  // From the last slot to the first, so that no slot is looked for in what was put in.
  for (const auto& [slot, content] : {std::pair{"{{script}}", sources(scripts)},
                                      {"{{data}}", data},
                                      {"{{style}}", sources({".css"})}})
    html.replace(html.find(slot), std::string_view(slot).size(), content);
  return html;
}

std::string page(std::string_view kind, const std::string& result,
                 const TimelineViews* views = nullptr, const TimelineViews* rank_views = nullptr) {
  const auto json_or_null = [](const TimelineViews* of) {
    return of != nullptr ? to_json(*of) : "null";
  };
  return page_around(fmt::format(R"({{"kind": "{}", "result": {}, "views": {}, "rankViews": {}}})",
                                 kind, result, json_or_null(views), json_or_null(rank_views)),
                     {".js"});
}

std::string plan_page(const std::string& json) {
  return page_around(json,
                     {"dom.js", "table.js", "charts.js", "summary.js", "memory.js", "plan.mjs"});
}

template <typename Rows, typename... Members>
void shorten(Rows& rows, Members... texts) {
  rows.resize(std::min(rows.size(), kMaxRows));
  for (auto& row : rows) (((row.*texts).resize(std::min((row.*texts).size(), kMaxText))), ...);
}

}  // namespace

std::string to_html(const Report& report) {
  Report shown = report;
  shown.critical_path.clear();
  shown.idle.clear();
  shorten(shown.ops, &OpRow::name, &OpRow::shapes);
  shorten(shown.kernels, &KernelRow::name, &KernelRow::short_name);
  for (size_t i = kMaxInsides; i < shown.kernels.size(); ++i) shown.kernels[i].inside.reset();
  shorten(shown.annotations, &Row::name);
  shorten(shown.host, &HostFunction::function, &HostFunction::file);
  shorten(shown.sources, &SourceRow::function, &SourceRow::file);
  for (RankSummary& rank : shown.ranks)
    rank.steps.resize(std::min(rank.steps.size(), 1 + kMaxHeatCells / shown.ranks.size()));
  return page("report", to_json(shown), report.views.get(), report.rank_views.get());
}

std::string to_html(const WhatIf& whatif) {
  WhatIf shown = whatif;
  shown.before.critical_path.clear();
  shown.after.critical_path.clear();
  return page("whatif", to_json(shown), whatif.views.get());
}

std::string to_html(const Tuning& tuning) { return page("tune", to_json(tuning)); }

std::string to_html(const Verification& verification) {
  return page("verify", to_json(verification));
}

std::string to_html(const Diff& diff) { return page("diff", to_json(diff), diff.views.get()); }
std::string to_html(const ServingPlan& plan) { return plan_page(to_json(plan)); }
std::string to_html(const TrainingPlan& plan) { return plan_page(to_json(plan)); }

}  // namespace ridgeline
