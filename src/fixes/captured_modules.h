#pragma once

#include <set>

#include "program/program.h"

namespace ridgeline::fixes::cuda_graphs {

/// The modules whose calls the applier captures. Those are the models: the outermost modules with
/// weights, which a loss lacks. Where one waits for the GPU, they are its parts around that.
class CapturedModules {
 public:
  explicit CapturedModules(const Program& program);

  /// The one that an op lies in, or null.
  const Module* of(const Op& op) const;
  bool run(const Op& op) const {
    return op.pass != Pass::kOptimizer && !op.stores_gradient && of(op) != nullptr;
  }
  double count() const { return static_cast<double>(found_.size()); }
  /// The first op of the program, as it was, that keeps a model from being captured whole.
  const Op* obstacle() const { return obstacle_; }

 private:
  void add_parts(const Program& program, const std::set<const Module*>& blocked);

  std::set<const Module*> found_;
  const Op* obstacle_ = nullptr;
};

}  // namespace ridgeline::fixes::cuda_graphs
