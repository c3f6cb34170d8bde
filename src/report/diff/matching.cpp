#include "report/diff/matching.h"

#include <fmt/core.h>

#include <cmath>

#include "base/lists.h"
#include "base/text.h"

namespace ridgeline {
namespace {

constexpr double kMinOfStep = 0.01;
constexpr double kMinOfItself = 0.1;  // the clock moves a kernel's time by less
constexpr size_t kMaxNamed = 3;
constexpr size_t kMaxListedName = 44;

struct Pair {
  std::string name;
  OpClass op_class = OpClass::kOther;
  double before_ms = 0;
  double after_ms = 0;

  double change_ms() const { return after_ms - before_ms; }
  bool has_gone() const { return after_ms < before_ms / 2; }
  bool has_come() const { return before_ms < after_ms / 2; }
  bool is_on_one_side() const { return before_ms == 0 || after_ms == 0; }
};

std::vector<Pair> paired(const Parts& before, const Parts& after) {
  std::map<std::string, Pair> by_name;
  for (const auto& [name, part] : before) by_name[name] = {name, part.op_class, part.ms};
  for (const auto& [name, part] : after)
    by_name.try_emplace(name, Pair{name, part.op_class}).first->second.after_ms = part.ms;
  std::vector<Pair> pairs;
  for (auto& [name, pair] : by_name) pairs.push_back(std::move(pair));
  std::stable_sort(pairs.begin(), pairs.end(), [](const Pair& a, const Pair& b) {
    return std::abs(a.change_ms()) > std::abs(b.change_ms());
  });
  return pairs;
}

void keep_changed(std::vector<Cause>& causes, double step_ms) {
  std::erase_if(causes, [step_ms](const Cause& cause) {
    const double change_ms = std::abs(cause.after_ms - cause.before_ms);
    return change_ms <= kMinOfStep * step_ms ||
           change_ms <= kMinOfItself * std::max(cause.before_ms, cause.after_ms);
  });
}

Cause cause_of(const Pair& pair, std::string_view kind) {
  return {std::string(kind), pair.name,
          kind == "idle" ? "" : std::string(class_name(pair.op_class)), pair.before_ms,
          pair.after_ms};
}

std::string list_names(std::vector<std::string> names) {
  if (names.size() > 1 && names.front().starts_with("triton_"))
    return fmt::format("{} compiled kernels", names.size());
  for (std::string& name : names) {  // cuDNN's spell out every tile
    if (name.size() > kMaxListedName && name.starts_with("sm"))
      name = name.substr(0, kMaxListedName) + "..";
  }
  if (names.size() <= kMaxNamed) return join(names, ", ");
  return fmt::format("{} and {} more", join(std::span(names).first(kMaxNamed - 1), ", "),
                     names.size() - kMaxNamed + 1);
}

/// Takes those that pass the test out of `pairs` as one cause, if some went and some came.
template <typename Test>
void gather(std::vector<Pair>& pairs, OpClass op_class, const char* kind, Test is_member,
            std::vector<Cause>& causes) {
  Cause group{kind, "", std::string(class_name(op_class))};
  const auto belongs = [&](const Pair& pair) {
    return (pair.has_gone() || pair.has_come()) && is_member(pair);
  };
  for (const Pair& pair : pairs) {
    if (!belongs(pair)) continue;
    (pair.has_gone() ? group.before : group.after).push_back(pair.name);
    group.before_ms += pair.before_ms;
    group.after_ms += pair.after_ms;
  }
  if (group.before.empty() || group.after.empty()) return;
  group.name = list_names(group.before) + " -> " + list_names(group.after);
  causes.push_back(std::move(group));
  std::erase_if(pairs, belongs);
}

/// A class that only one side has, standing for other ops on the other.
template <typename Test>
void gather_fused(std::vector<Pair>& pairs, OpClass fused, const char* kind, Test is_fusible,
                  std::vector<Cause>& causes) {
  const auto total_ms = [&](double Pair::*side) {
    return sum_over(pairs,
                    [&](const Pair& pair) { return pair.op_class == fused ? pair.*side : 0; });
  };
  const bool has_come = total_ms(&Pair::before_ms) == 0;
  if (has_come == (total_ms(&Pair::after_ms) == 0)) return;
  gather(
      pairs, fused, kind,
      [&](const Pair& pair) {
        return pair.op_class == fused || (is_fusible(pair) && pair.has_gone() == has_come);
      },
      causes);
}

}  // namespace

std::vector<Cause> match_by_name(const Parts& before, const Parts& after, const char* kind,
                                 double step_ms) {
  std::vector<Cause> causes;
  for (const Pair& pair : paired(before, after)) causes.push_back(cause_of(pair, kind));
  keep_changed(causes, step_ms);
  return causes;
}

std::vector<Cause> match_work(const Parts& before, const Parts& after, const char* kind,
                              double step_ms) {
  std::vector<Pair> pairs = paired(before, after);
  std::vector<Cause> causes;
  gather_fused(
      pairs, OpClass::kAttention, kind,
      [](const Pair& pair) {
        return pair.op_class == OpClass::kSoftmax ||
               contains_any(pair.name, {"bmm", "dropout", "masked_"});
      },
      causes);
  gather_fused(
      pairs, OpClass::kCompiled, kind,
      [](const Pair& pair) {
        return !is_matrix_class(pair.op_class) && pair.op_class < OpClass::kOptimizer;
      },
      causes);
  for (size_t i = 0; i < kOpClassCount; ++i) {
    const auto op_class = static_cast<OpClass>(i);
    gather(
        pairs, op_class, kind,
        [&](const Pair& pair) {
          return pair.op_class == op_class &&
                 (pair.is_on_one_side() || std::string_view(kind) == "kernel");
        },
        causes);
  }
  for (const Pair& pair : pairs) causes.push_back(cause_of(pair, kind));
  keep_changed(causes, step_ms);
  return causes;
}

}  // namespace ridgeline
