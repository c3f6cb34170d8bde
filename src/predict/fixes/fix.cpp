#include "predict/fixes/fix.h"

#include <fmt/core.h>

#include <array>
#include <charconv>

#include "base/lists.h"
#include "base/text.h"
#include "job/editing.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

#define LIMIT(name, value)
constexpr std::array kFixes{
#define FIX(name, ...) &fixes::name::kFix,
#include "predict/fixes/fixes.def"
#undef FIX
};
constexpr std::array kRules{
#define FIX(name, precision, risk, trait, clues) \
  FixRules{PrecisionLevel::precision, risk, Trait::trait, clues},
#include "predict/fixes/fixes.def"
#undef FIX
};
#undef LIMIT

FixChoice choose(std::string_view word) {
  const size_t equals = std::min(word.find('='), word.size());
  std::string id = lower_case(word.substr(0, equals));
  std::replace(id.begin(), id.end(), '_', '-');
  std::vector<std::string> ids;
  for (const Fix* fix : kFixes) {
    ids.emplace_back(fix->id);
    if (fix->id != id) continue;
    if (equals == word.size()) return {fix};
    if (fix->amount.empty()) throw Error(fmt::format("the fix '{}' takes no value.", id));
    int amount = 0;
    const char* end = word.data() + word.size();
    if (std::from_chars(word.data() + equals + 1, end, amount).ptr != end || amount < 1 ||
        amount > 1024) {
      throw Error(fmt::format("'{}' needs a whole number from 1 to 1024, as in {}=4.", word, id));
    }
    return {fix, static_cast<double>(amount)};
  }
  throw Error(fmt::format("there is no fix named '{}'.{} The fixes are {}.", id,
                          did_you_mean(id, ids), join(ids, ", ")));
}

/// Why the trace cannot support a prediction about kernels, or "".
std::string_view missing_for_kernels(const Job& job) {
  const Program& program = job.program;
  if (!job.machine.gpu) return "the GPU is unknown: give --gpu";
  if (!job.facts.has_shapes) return "the trace has no shapes: record with record_shapes=True";
  double graph_ns = 0;
  for (const Op& op : program.ops) {
    for (const Action& action : op.actions)
      graph_ns += action.in_graph && !op.work->is_modelled() ? action.gpu_ns : 0;
  }
  const double total_ns = sum_over(program.ops, [](const Op& op) { return op.gpu_ns(); });
  return graph_ns > total_ns / 2 ? "kernels inside graphs have no shapes: record without graphs"
                                 : "";
}

/// The outermost module with the most kernel time, and the line that calls it.
std::string place_of_model(const Program& program) {
  const auto costliest = std::ranges::max_element(program.ops, {}, [](const Op& op) {
    return op.origin->module == nullptr ? 0 : 1 + op.gpu_ns();
  });
  if (costliest == program.ops.end() || costliest->origin->module == nullptr)
    return place_of(program, &Op::launches);
  const Module* model = costliest->origin->module;
  while (model->parent != nullptr) model = model->parent;
  return model->caller.empty() ? model->type
                               : model->type + ", called at " + std::string(model->caller);
}

}  // namespace

std::span<const Fix* const> all_fixes() { return kFixes; }

size_t Fix::order() const {
  return static_cast<size_t>(std::ranges::find(kFixes, this) - kFixes.begin());
}

const FixRules& Fix::rules() const { return kRules.at(order()); }

std::vector<std::string> words_for(std::span<const FixChoice> choices) {
  std::vector<std::string> words;
  for (const auto& [fix, amount] : choices)
    words.push_back(std::string(fix->id) + (amount > 0 ? fmt::format("={:.0f}", amount) : ""));
  return words;
}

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
  std::ranges::sort(choices, {}, [](const FixChoice& choice) { return choice.fix->order(); });
  return choices;
}

RewriteResult apply_fix(const FixChoice& choice, Job& job) {
  const Fix& fix = *choice.fix;
  if (!job.program.serving.engine.empty()) {
    if (fix.rewrite_server == nullptr) return nothing_to_do("a serving engine has no such setting");
    RewriteResult outcome = fix.rewrite_server(job, choice.amount);
    outcome.basis = weakest(outcome.basis, basis_of(job));
    return outcome;
  }
  if (fix.needs == Needs::kShapesAndGpu) {
    if (!job.facts.is_pytorch) return nothing_to_do("it is predicted only for PyTorch jobs");
    const std::string_view missing = missing_for_kernels(job);
    if (!missing.empty()) return {RewriteResult::Status::kCannotTell, std::string(missing)};
  }
  if (fix.needs == Needs::kCollectives && job.facts.misses_ranks &&
      !find_reductions(job.program).launches.empty())
    return {RewriteResult::Status::kCannotTell,
            "transfer time cannot be separated from waiting for the missing ranks: give every "
            "rank's trace"};
  std::string place =
      fix.concerns != nullptr ? place_of(job.program, fix.concerns) : place_of_model(job.program);
  const bool can_foresee = fix.applier_declines != nullptr && job.facts.has_models;
  const std::string_view declines = can_foresee ? fix.applier_declines(job) : "";
  RewriteResult outcome = fix.rewrite(job, choice.amount);
  outcome.applier_declines = declines;
  if (outcome.place.empty()) outcome.place = std::move(place);
  outcome.basis = weakest(outcome.basis, basis_of(job));
  if (!job.facts.is_pytorch && fix.needs != Needs::kCollectives) {
    outcome.how = fix.recipe.empty() ? "// keep results on the GPU, and read them every few steps"
                                     : fmt::format("ridgeline recipes {} --source", fix.recipe);
  }
  return outcome;
}

}  // namespace ridgeline
