#include "changes/fix.h"

#include <fmt/core.h>

#include <array>
#include <charconv>

#include "base/lists.h"
#include "base/text.h"
#include "changes/serving.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

constexpr bool kChangesNumerics = true;
constexpr bool kExact = false;
constexpr auto kFixes = std::to_array<Fix>({
    {"bf16", bf16, Needs::kShapesAndGpu, kChangesNumerics, "tensor-cores"},
    {"amp", amp, Needs::kShapesAndGpu, kChangesNumerics, "tensor-cores"},
    {"tf32", tf32, Needs::kShapesAndGpu, kChangesNumerics, "tensor-cores"},
    {"int4-weights", int4_weights, Needs::kShapesAndGpu, kChangesNumerics, "int4-weights"},
    {"fp8", fp8, Needs::kShapesAndGpu, kChangesNumerics},
    {"sparse-2-4", sparse_2_4, Needs::kShapesAndGpu, kChangesNumerics, "sparse-2-4"},

    {"fp8-kv-cache", fp8_kv_cache, Needs::kLaunches, kChangesNumerics},

    {"fused-attention", fused_attention, Needs::kShapesAndGpu, kExact, "fused-attention"},
    {"fused-optimizer", fused_optimizer, Needs::kShapesAndGpu, kExact},
    {"channels-last", channels_last, Needs::kShapesAndGpu, kExact},
    {"checkpointing", checkpointing, Needs::kShapesAndGpu, kExact, "", false, true},
    {"compile", compile, Needs::kShapesAndGpu, kExact, "fused-epilogue"},
    {"grad-accumulation", grad_accumulation, Needs::kShapesAndGpu, kExact, "", true, true},

    {"overlap-communication", overlap_communication, Needs::kCollectives, kExact},
    {"bucket-size", bucket_size, Needs::kCollectives, kExact, "", true},
    {"gradient-compression", gradient_compression, Needs::kCollectives, kChangesNumerics},

    {"workers", workers, Needs::kLaunches, kExact, "", true},
    {"pinned", pinned, Needs::kLaunches, kExact, "overlapped-copies"},
    {"prefetch", prefetch, Needs::kLaunches, kExact, "overlapped-copies"},

    {"memory-pool", memory_pool, Needs::kLaunches, kExact, "memory-pool"},
    {"no-sync", no_sync, Needs::kLaunches, kExact},
    {"cuda-graphs", cuda_graphs, Needs::kLaunches, kExact, "cuda-graphs"},
});

FixChoice choose(std::string_view word) {
  const size_t equals = std::min(word.find('='), word.size());
  std::string id = lower_case(word.substr(0, equals));
  std::replace(id.begin(), id.end(), '_', '-');
  std::vector<std::string> ids;
  for (const Fix& fix : kFixes) {
    ids.emplace_back(fix.id);
    if (fix.id != id) continue;
    if (equals == word.size()) return {&fix};
    if (!fix.takes_amount) throw Error(fmt::format("the fix '{}' takes no value.", id));
    int amount = 0;
    const char* end = word.data() + word.size();
    if (std::from_chars(word.data() + equals + 1, end, amount).ptr != end || amount < 1 ||
        amount > 1024) {
      throw Error(fmt::format("'{}' needs a whole number from 1 to 1024, as in {}=4.", word, id));
    }
    return {&fix, static_cast<double>(amount)};
  }
  throw Error(fmt::format("there is no fix named '{}'.{} The fixes are {}.", id,
                          did_you_mean(id, ids), join(ids, ", ")));
}

/// Why the trace cannot support a prediction about kernels, or "".
std::string_view missing_for_kernels(const Program& program, const Machine& machine,
                                     const Timeline& timeline) {
  if (!machine.gpu) return "the GPU is unknown: give --gpu";
  if (timeline.inputs.size() == 1) return "the trace has no shapes: record with record_shapes=True";
  double graph_ns = 0;
  for (const Op& op : program.ops) {
    for (const Action& action : op.actions)
      graph_ns += action.in_graph && !op.work->is_modelled() ? action.gpu_ns : 0;
  }
  const double total_ns = sum_over(program.ops, [](const Op& op) { return op.gpu_ns(); });
  return graph_ns > total_ns / 2 ? "kernels inside graphs have no shapes: record without graphs"
                                 : "";
}

}  // namespace

std::span<const Fix> all_fixes() { return kFixes; }

std::vector<FixChoice> choose_fixes(std::span<const std::string> ids) {
  std::vector<FixChoice> choices;
  for (const std::string& list : ids) {
    for (const std::string_view word : split(list, ',')) {
      if (trimmed(word).empty()) continue;
      const FixChoice choice = choose(trimmed(word));
      const auto same = std::find_if(choices.begin(), choices.end(),
                                     [&](const FixChoice& c) { return c.fix == choice.fix; });
      if (same == choices.end()) {
        choices.push_back(choice);
      } else if (same->amount != choice.amount) {
        throw Error(fmt::format("'{}' is given with two values. Give one.", choice.fix->id));
      }
    }
  }
  std::sort(choices.begin(), choices.end(), [](auto& a, auto& b) { return a.fix < b.fix; });
  return choices;
}

Outcome apply_fix(const FixChoice& choice, Program& program, const Machine& machine,
                  const Timeline& timeline) {
  if (!program.engine.empty()) return apply_to_server(*choice.fix, program, {machine, timeline});
  if (choice.fix->needs == Needs::kShapesAndGpu) {
    if (!timeline.is_pytorch) return nothing_to_do("it is predicted only for PyTorch jobs");
    const std::string_view missing = missing_for_kernels(program, machine, timeline);
    if (!missing.empty()) return {Outcome::Status::kCannotTell, std::string(missing)};
  }
  Outcome outcome = choice.fix->rewrite(program, {machine, timeline, choice.amount});
  if (!timeline.is_pytorch && choice.fix->needs != Needs::kCollectives) {
    outcome.how = choice.fix->recipe.empty()
                      ? "// keep results on the GPU, and read them every few steps"
                      : fmt::format("ridgeline recipes {} --source", choice.fix->recipe);
  }
  return outcome;
}

}  // namespace ridgeline
