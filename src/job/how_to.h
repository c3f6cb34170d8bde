#pragma once

#include <string>
#include <utility>

#include "ridgeline/results/advice_kind.h"

namespace ridgeline {

/// Advice for a training loop of the user's own. Assigning other text also resets the tag.
struct HowTo {
  HowTo() = default;
  HowTo(const char* words) : text(words) {}
  HowTo(std::string words) : text(std::move(words)) {}
  HowTo(AdviceKind kind, std::string words, double amount = 0)
      : text(std::move(words)), tag{kind, amount} {}

  std::string text;
  AdviceTag tag;
};

}  // namespace ridgeline
