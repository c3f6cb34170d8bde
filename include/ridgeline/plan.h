#pragma once

#include <map>
#include <span>
#include <string>

#include "ridgeline/error.h"
#include "ridgeline/results/plan.h"

namespace ridgeline {

/// The flags of `ridgeline plan`, as in {{"model", "llama3-70b"}, {"input_len", "1024"}}.
using PlanQuestion = std::map<std::string, std::string, std::less<>>;

/// Each searches what the question leaves open. `prices` are as `--price` takes them. They throw
/// `Error` for a question that cannot be asked; one that nothing satisfies has no cases.
ServingPlan plan_serving(const PlanQuestion& question, std::span<const std::string> prices = {});
TrainingPlan plan_training(const PlanQuestion& question, std::span<const std::string> prices = {});

std::string to_json(const ServingPlan& plan);
std::string to_json(const TrainingPlan& plan);
std::string to_html(const ServingPlan& plan);
std::string to_html(const TrainingPlan& plan);

}  // namespace ridgeline
