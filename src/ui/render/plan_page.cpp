#include "base/embedded.h"
#include "base/text.h"
#include "ui/render/plans.h"

namespace ridgeline {
namespace {

std::string plan_page(const std::string& json) {
  const auto sources = [](Words names) {
    std::string text;
    for (const embedded::File& file : embedded::page_sources()) {
      if (is_one_of(file.path, names)) text += file.text;
    }
    return text;
  };
  std::string data;
  // With no `<` in it, nothing in the data can end its element.
  for (const char c : json) c == '<' ? data.append("\\u003c") : data.append(1, c);
  std::string html = sources({"page.html"});
  for (const auto& [slot, content] :
       {std::pair{"{{script}}",
                  sources({"dom.js", "table.js", "charts.js", "summary.js", "plan.mjs"})},
        {"{{data}}", data},
        {"{{style}}", sources({"page.css"})}})
    html.replace(html.find(slot), std::string_view(slot).size(), content);
  return html;
}

}  // namespace

std::string to_html(const ServingPlan& plan) { return plan_page(to_json(plan)); }
std::string to_html(const TrainingPlan& plan) { return plan_page(to_json(plan)); }

}  // namespace ridgeline
