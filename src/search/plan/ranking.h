#pragma once

// What the searches for serving and for training share.

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "base/lists.h"
#include "base/parallel.h"
#include "ridgeline/results/plan.h"
#include "search/plan/request.h"

namespace ridgeline {

inline constexpr std::string_view kUncheckedGpu = "this GPU";
inline constexpr double kMaxSearchedGpus = 16384;

/// A limit that a case breaks. Its factor says how badly, and is 0 for no breach.
struct Violation {
  double factor = 0;
  std::string text;

  explicit operator bool() const { return factor > 0; }
};
/// Whatever else it does, a case that does not fit is further off than one that does.
Violation memory_violation(const MemoryUse& use, const Gpu& gpu);
/// Further off still is one that its engine would not start. No violation if `why` is empty.
Violation rejection(std::string why);
inline constexpr double kRejected = 1e15;

/// The value that was given, or else the powers of two up to `limit`.
std::vector<double> choices(Given given, double limit);
inline bool divides(double part, double whole) { return std::fmod(whole, part) == 0; }

/// Fills in what follows from a case's GPUs, memory and tokens a second, and gives its basis.
void complete(PlanCase& found, const GpuOption& option, const PlanRequest& request,
              Violation violation);
/// Of a token's time, or a step's.
Range range_about(double time_ms, const Platform& platform, const Transformer& model,
                  Offload offload = Offload::kNothing);
/// "8 x H200, as 2 x TP4"
std::string describe_case(const PlanCase& found);
/// "costs 12% more", against the best case.
std::string describe_loss(const PlanCase& candidate, const PlanCase& best);
/// "12% more" or "2.1 times as much", with these words.
std::string describe_excess(double ratio, std::string_view more, std::string_view as_much);

template <typename Case>
struct Candidate {
  Case found;
  double violation = 0;
  double time_ms = 0;
  std::string kind;  // cases of one kind differ too little to be shown side by side
};

/// What a search of one offer found.
template <typename Case>
struct SearchResult {
  std::vector<Candidate<Case>> candidates;
  int tried = 0;
  std::string missed_cap;  // why the GPU was left out, if it was
};

/// Keeps the best of each kind of layout on each GPU.
template <typename Case>
class Ranking {
 public:
  Ranking(const PlanRequest& request,
          const std::function<SearchResult<Case>(const GpuOption&)>& search)
      : request_(request) {
    std::vector<SearchResult<Case>> all(request.options.size());
    parallel_for(all.size(), [&](size_t i) {
      try {
        all[i] = search(request.options[i]);
      } catch (const MissedCap& error) {
        if (request.names_gpus) throw;
        all[i].missed_cap = error.what();
      }
    });
    if (!any_in(all, [](const SearchResult<Case>& one) { return one.missed_cap.empty(); }))
      throw Error(all[0].missed_cap);
    for (SearchResult<Case>& result : all) {
      if (!result.missed_cap.empty())
        left_out_.push_back({"power-limit", 1, "Left out " + result.missed_cap});
      tried_ += result.tried;
      for (Candidate<Case>& candidate : result.candidates) add(std::move(candidate));
    }
  }

  bool empty() const { return best_.empty(); }

  /// Each GPU's best, and the other kinds on the best GPU of all.
  Plan<Case> finish() && {
    std::vector<Candidate<Case>> all;
    for (auto& [place, candidate] : best_) all.push_back(std::move(candidate));
    std::ranges::stable_sort(all, {}, [&](const Candidate<Case>& one) { return key(one); });
    Plan<Case> plan{.model = request_.model_name,
                    .parameters = request_.model.parameters(),
                    .goal = request_.wants_speed         ? "time"
                            : all[0].found.cost_per_hour ? "cost"
                                                         : "gpu-hours",
                    .tried = tried_,
                    .assumptions = request_.assumptions};
    std::map<std::string, int> listed;
    for (const Candidate<Case>& one : all) {
      if (listed[one.found.gpu]++ > 0 && one.found.gpu != all[0].found.gpu) continue;
      const bool is_asked_for = request_.is_whole() && &one == all.data();
      (one.violation == 0 || is_asked_for ? plan.cases : plan.ruled_out).push_back(one.found);
    }
    if (plan.cases.empty())
      plan.impossible = "Nothing meets the limits. The nearest is " + describe_case(all[0].found) +
                        ": " + all[0].found.obstacle + ".";
    if (plan.goal == "cost" &&
        any_in(request_.options, [](const GpuOption& option) { return !option.price; }))
      plan.assumptions.emplace_back("GPUs with no price rank last.");
    const auto measured = std::ranges::find_if(plan.cases, [](const Case& one) {
      return std::ranges::count(one.unchecked, kUncheckedGpu) == 0;
    });
    if (measured != plan.cases.end() && measured != plan.cases.begin())
      plan.assumptions.push_back("No published run checks " + all[0].found.gpu +
                                 ". The best on a GPU that has one is " + describe_case(*measured) +
                                 ".");
    if (plan.goal == "gpu-hours" && request_.options.size() > 1)
      plan.assumptions.emplace_back("With no --price, all GPUs are assumed to cost the same.");
    for (const std::string& warning : request_.model.warnings)
      plan.warnings.push_back({"unmodelled-config", 1, warning});
    append(plan.warnings, request_.warnings);
    append(plan.warnings, left_out_);
    return plan;
  }

 private:
  void add(Candidate<Case> candidate) {
    const auto [entry, is_new] =
        best_.try_emplace({candidate.found.gpu, candidate.kind}, candidate);
    if (!is_new && key(candidate) < key(entry->second)) entry->second = std::move(candidate);
  }

  auto key(const Candidate<Case>& one) const {
    const Case& found = one.found;
    const bool by_cost = !request_.wants_speed;
    // Rounded, so that a tie goes to the faster.
    const auto cost = static_cast<float>(
        found.cost_per_million_tokens.value_or(found.gpu_hours_per_million_tokens));
    return std::tuple(one.violation, by_cost && !found.cost_per_hour, by_cost ? cost : 0,
                      one.time_ms);
  }

  const PlanRequest& request_;
  std::map<std::pair<std::string, std::string>, Candidate<Case>> best_;
  int tried_ = 0;
  std::vector<Note> left_out_;
};

/// Adds the nearest number of GPUs that would do to a plan that is impossible on the one given.
template <typename Request, typename Case>
void suggest_other_count(Request request, Plan<Case>& plan) {
  if (!plan.cases.empty() || !request.gpus) return;
  const double given = *std::exchange(request.gpus, std::nullopt);
  request.wants_speed = false;
  const Plan<Case> freer = plan_for(request);
  const auto nearest = std::ranges::min_element(
      freer.cases, {}, [&](const Case& one) { return std::abs(one.gpus - given); });
  plan.impossible += freer.cases.empty()
                         ? " No other number of GPUs would do."
                         : " With --gpus left out, " + describe_case(*nearest) + " would do.";
}

}  // namespace ridgeline
