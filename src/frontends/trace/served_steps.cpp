#include "frontends/trace/served_steps.h"

#include <array>
#include <cmath>
#include <map>
#include <utility>

#include "base/lists.h"
#include "base/text.h"
#include "decode/timeline/inputs.h"

namespace ridgeline {
namespace {

template <typename Test>
bool has_name(const Timeline& timeline, Test test) {
  for (StringId id = 0; id < timeline.names.size(); ++id) {
    if (test(timeline.names[id])) return true;
  }
  return false;
}

bool has_name_with(const Timeline& timeline, Words parts) {
  return has_name(timeline, [&](std::string_view name) { return contains_any(name, parts); });
}

/// A pass may be marked twice, one mark inside the other, and each may know what the other does
/// not.
std::vector<Step> merge_nested(const std::vector<Step>& marks) {
  std::vector<Step> merged;
  for (const Step& mark : marks) {
    if (merged.empty() || mark.host.end_ns > merged.back().host.end_ns ||
        mark.batch->kind != merged.back().batch->kind ||
        mark.batch->speculation != ServedBatch::Speculation::kNo) {
      merged.push_back(mark);
      continue;
    }
    for (const auto count : {&ServedBatch::tokens, &ServedBatch::cached_tokens})
      (*merged.back().batch).*count = std::max((*merged.back().batch).*count, (*mark.batch).*count);
  }
  return merged;
}

/// A round of speculation begins with its first draft, and has the batch that is verified.
std::vector<Step> merge_rounds(const std::vector<Step>& marks) {
  using enum ServedBatch::Speculation;
  if (!any_in(marks, [](const Step& mark) { return mark.batch->speculation == kVerify; }))
    return marks;
  std::vector<Step> rounds;
  std::optional<int64_t> drafting_ns;
  for (Step mark : marks) {
    const ServedBatch::Speculation part = mark.batch->speculation;
    if (part == kDraft && !drafting_ns) drafting_ns = mark.host.start_ns;
    if (part == kDraft || part == kCatchUp) continue;
    if (part == kVerify) mark.host.start_ns = drafting_ns.value_or(mark.host.start_ns);
    drafting_ns.reset();
    rounds.push_back(mark);
  }
  return rounds;
}

ServedSteps from_marks(const Timeline& timeline) {
  ServedSteps served;
  if (!has_name(timeline, [](std::string_view name) { return read_engine_mark(name).has_value(); }))
    return served;
  for (const HostEvent& event : timeline.host) {
    if (event.kind != HostKind::kAnnotation && event.kind != HostKind::kOp) continue;
    const auto mark = read_engine_mark(timeline.names[event.name]);
    if (!mark) continue;
    served.engine = mark->first;
    served.list.push_back({.host = event, .batch = mark->second});
  }
  std::ranges::stable_sort(served.list, {}, [](const Step& step) { return step.host.start_ns; });
  served.list = merge_rounds(merge_nested(served.list));
  return served;
}

/// Each forward pass begins by looking its tokens up in the largest table: one for each request, in
/// decoding.
ServedSteps from_look_ups(const Timeline& timeline) {
  if (!has_name_with(timeline, {"aten::embedding"}) ||
      !has_name_with(timeline, {"aten::scaled_dot_product", "aten::softmax", "flash_attn"}))
    return {};
  std::vector<const HostEvent*> events;
  for (const HostEvent& event : timeline.host) {
    if (event.inputs != 0 &&
        is_one_of(timeline.names[event.name],
                  {"aten::embedding", "aten::scaled_dot_product_attention", "aten::softmax"}))
      events.push_back(&event);
  }
  std::stable_sort(events.begin(), events.end(),
                   [](auto* a, auto* b) { return a->start_ns < b->start_ns; });
  std::vector<Step> steps;
  double largest = 0;
  for (const HostEvent* event : events) {
    const std::string_view name = timeline.names[event->name];
    if (name != "aten::embedding" && (steps.empty() || steps.back().batch->cached_tokens > 0))
      continue;
    const std::vector<Argument> arguments = unpack_inputs(timeline.inputs[event->inputs]);
    const auto tensor = [&](size_t i) {
      return i < arguments.size() && !arguments[i].tensors.empty() ? arguments[i].tensors[0]
                                                                   : Tensor();
    };
    if (name != "aten::embedding") {
      const Tensor keys = tensor(name == "aten::softmax" ? 0 : 1);
      if (keys.rank() >= 3)
        steps.back().batch->cached_tokens =
            steps.back().batch->requests * keys.dim(name == "aten::softmax" ? -1 : -2);
      continue;
    }
    const Tensor tokens = tensor(1);
    if (tensor(0).elements() < largest || tokens.rank() != 2) continue;
    if (tensor(0).elements() > std::exchange(largest, tensor(0).elements())) steps.clear();
    const bool decodes = tokens.dim(1) == 1;
    steps.push_back({.host = *event,
                     .batch = ServedBatch{decodes ? "decode" : "prefill", tokens.dim(0),
                                          decodes ? tokens.dim(0) : 0, tokens.elements()}});
  }
  std::erase_if(steps, [](const Step& step) { return step.batch->cached_tokens == 0; });
  const bool generates = any_in(steps, [](const Step& step) {
    return step.batch->decoding > 0 && step.batch->cached_tokens > step.batch->requests;
  });
  return generates ? ServedSteps{"Transformers", std::move(steps)} : ServedSteps();
}

/// What the kernels of a pass with no mark show. Each array has the wide and then the skinny.
struct UnmarkedPass {
  Span span{INT64_MAX, 0};
  std::array<double, 2> matmul_ns{};
  std::array<bool, 2> attends{};
  bool attends_in_graph = false;
  double tokens = 0;  // vLLM's kernel writes the cache with a block for each; 0 if unknown
};

/// Several libraries have one attention kernel for both kinds, and a large batch has wide tiles.
/// But engines capture attention in a graph to decode, and a batch that decodes changes slowly.
/// `names_tell` if some pass has a kernel that only decodes.
std::string_view kind_of_pass(std::span<const UnmarkedPass> passes, size_t i, bool names_tell) {
  constexpr double kSmallestChunk = 512;  // of a prompt, which also comes again and again
  const UnmarkedPass& pass = passes[i];
  const bool is_skinny = pass.matmul_ns[1] >= pass.matmul_ns[0];
  if (pass.attends[0] && pass.attends[1] && !is_skinny) return "mixed";
  const auto is_alike = [&](const UnmarkedPass& other) {
    return std::abs(other.tokens - pass.tokens) < 0.1 * pass.tokens;
  };
  const size_t first = i - std::min<size_t>(i, 2);
  const bool is_steady =
      pass.tokens < kSmallestChunk &&
      std::ranges::count_if(passes.subspan(first, std::min(passes.size(), i + 3) - first),
                            is_alike) >= 3;
  if (is_skinny || !pass.attends[0]) return "decode";
  if (names_tell) return "prefill";
  if (pass.attends_in_graph || is_steady) return "decode";
  return pass.tokens > 2 * kSmallestChunk ? "prefill" : "unknown";
}

/// A pass ends by sampling.
ServedSteps from_kernels(const Timeline& timeline, std::span<const KernelTraits> traits,
                         std::span<const uint32_t> launched) {
  if (!has_name_with(timeline,
                     {"reshape_and_cache", "paged_attention", "PagedKV", "PagedKv", "store_kv",
                      "set_kv_buffer", "concat_and_cache", "create_flashinfer_kv"}))
    return {};
  ServedSteps served{has_name_with(timeline, {"sglang", "sgl_kernel"}) ? "SGLang"
                     : has_name_with(timeline, {"vllm"})               ? "vLLM"
                                                                       : "a server"};
  std::vector<UnmarkedPass> passes(1);
  for (const uint32_t index : launched) {
    const GpuEvent& event = timeline.gpu[index];
    const KernelTraits& kernel = traits[event.name];
    UnmarkedPass& pass = passes.back();
    const int64_t launch_ns = launch_time_ns(timeline, event);
    pass.span = {std::min(pass.span.start_ns, launch_ns), launch_ns + 1};
    if (kernel.op_class == OpClass::kGemm)
      pass.matmul_ns[kernel.is_skinny ? 1 : 0] += event.duration_ns();
    if (kernel.op_class == OpClass::kAttention) {
      pass.attends[kernel.is_skinny ? 1 : 0] = true;
      pass.attends_in_graph |=
          event.launch != kNone && timeline.host[event.launch].call == CallKind::kGraphLaunch;
    }
    if (kernel.op_class == OpClass::kCopy &&
        contains(timeline.names[event.name], "vllm::reshape_and_cache"))
      pass.tokens = event.blocks;
    if (kernel.samples) passes.emplace_back();
  }
  std::erase_if(passes,
                [](const UnmarkedPass& pass) { return !pass.attends[0] && !pass.attends[1]; });
  const bool names_tell = any_in(passes, [](const UnmarkedPass& pass) { return pass.attends[1]; });
  for (size_t i = 0; i < passes.size(); ++i)
    served.list.push_back(
        {.host = passes[i].span, .batch = ServedBatch{kind_of_pass(passes, i, names_tell)}});
  // Beside passes that plainly decode, one that does not look like them has a prompt.
  const bool decodes =
      any_in(served.list, [](const Step& step) { return step.batch->kind == "decode"; });
  for (Step& step : served.list) {
    if (decodes && step.batch->kind == "unknown") step.batch->kind = "prefill";
  }
  return served;
}

}  // namespace

ServedSteps find_served_steps(const Timeline& timeline,
                              std::span<const KernelTraits> traits_by_name,
                              std::span<const uint32_t> launched) {
  ServedSteps served = from_marks(timeline);
  if (served.list.empty() && has_name_with(timeline, {"autograd::engine"})) return {};
  if (served.list.empty()) served = from_kernels(timeline, traits_by_name, launched);
  if (served.list.empty()) served = from_look_ups(timeline);
  std::vector<Step>& steps = served.list;
  if (steps.empty()) return {};
  std::stable_sort(steps.begin(), steps.end(),
                   [](const Step& a, const Step& b) { return a.host.start_ns < b.host.start_ns; });
  // A step lasts until the next, so that it holds the scheduler's work and the sampling.
  for (size_t i = 0; i + 1 < steps.size(); ++i) steps[i].host.end_ns = steps[i + 1].host.start_ns;
  Span& last = steps.back().host;
  if (!launched.empty())
    last.end_ns =
        std::max(last.end_ns, launch_time_ns(timeline, timeline.gpu[launched.back()]) + 1);
  if (launched.empty()) last.end_ns = whole_span(timeline).end_ns;
  steps = with_events(timeline, launched, steps);
  return steps.empty() ? ServedSteps() : served;
}

std::vector<Step> steps_of_kind(const Timeline& timeline, std::span<const Step> steps,
                                std::string_view kind) {
  if (kind.empty()) {
    std::map<std::string_view, double> time_ns;
    for (const Step& step : steps)
      time_ns[step.batch->kind] += std::max(
          step.host.duration_ns(),
          sum_over(step.gpu_events, [&](uint32_t i) { return timeline.gpu[i].duration_ns(); }));
    // A recording holds a prompt and only the first few of its tokens.
    if (timeline.recording && timeline.recording->decodes_per_prompt && time_ns.contains("decode"))
      time_ns["decode"] *=
          *timeline.recording->decodes_per_prompt / sum_over(steps, [](const Step& step) {
            return step.batch->kind == "decode" ? 1.0 : 0.0;
          });
    kind = std::max_element(time_ns.begin(), time_ns.end(), [](auto& a, auto& b) {
             return a.second < b.second;
           })->first;
  }
  std::span<const Step> longest;
  for (size_t first = 0, end = 0; first < steps.size(); first = std::max(end, first + 1)) {
    for (end = first; end < steps.size() && steps[end].batch->kind == kind;) ++end;
    if (end - first >= longest.size()) longest = steps.subspan(first, end - first);
  }
  return {longest.begin(), longest.end()};
}

}  // namespace ridgeline
