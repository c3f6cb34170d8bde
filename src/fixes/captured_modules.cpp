#include "fixes/captured_modules.h"

#include <map>
#include <utility>

#include "base/lists.h"
#include "base/text.h"

namespace ridgeline::fixes::cuda_graphs {
namespace {

/// The outermost module around an op that is not among `skipped`.
const Module* outermost(const Op& op, const std::set<const Module*>& skipped = {}) {
  const Module* found = nullptr;
  for (const Module* at = op.origin->module; at != nullptr && !skipped.contains(at);
       at = at->parent)
    found = at;
  return found;
}

bool has_weights(const Op& op) {
  return op.is_compiled || is_matrix_class(op.work->op_class) ||
         any_in(op.work->reads, [](const Operand& read) { return read.is_weight; });
}

/// The applier uploads beforehand, and assigns through a mask with `where`. PyTorch's distributions
/// and Transformers skip their checks of a whole tensor under capture.
bool is_rewritten(const Op& op, const Op* before) {
  const bool checks_all =
      op.called == "aten::is_nonzero" && (op.origin->file.starts_with("transformers/") ||
                                          (before != nullptr && contains(before->called, "all")));
  return op.uploads() || checks_all || op.pass == Pass::kBackward ||
         is_one_of(op.called, {"aten::index", "aten::index_put_"});
}

/// A model may branch on a value that it reads, so that counts even after `no-sync`.
bool waits(const Op& op) {
  return (op.has(Action::Kind::kSync) && !op.has(Action::Kind::kAllocate)) ||
         is_one_of(op.called, {"aten::item", "aten::is_nonzero"});
}

}  // namespace

CapturedModules::CapturedModules(const Program& program) {
  for (const Op& op : program.ops) {
    if (has_weights(op)) found_.insert(outermost(op));
  }
  found_.erase(nullptr);

  std::set<const Module*> blocked;
  const Op* before = nullptr;
  for (const Op& op : program.ops) {
    if (run(op) && waits(op) && !is_rewritten(op, before)) {
      obstacle_ = obstacle_ == nullptr ? &op : obstacle_;
      for (const Module* at = op.origin->module; at != nullptr; at = at->parent) blocked.insert(at);
    }
    // Compiled, the check's own op has no launch left.
    if (!op.called.empty()) before = &op;
  }
  std::erase_if(found_, [&](const Module* model) { return blocked.contains(model); });
  if (!any_in(program.ops, [](const Op& op) { return op.is_compiled; }))
    add_parts(program, blocked);
}

void CapturedModules::add_parts(const Program& program, const std::set<const Module*>& blocked) {
  constexpr size_t kLeastLayers = 4;
  constexpr uint32_t kMostCalls = 4;  // whose backward passes are all still to come
  struct Part {
    std::set<const Module*> modules;
    uint32_t calls = 0;
  };
  std::map<const Module*, Part> parts;
  const Module* last = nullptr;
  for (const Op& op : program.ops) {
    if (op.pass != Pass::kForward || !op.launches()) continue;
    const Module* part = blocked.contains(outermost(op)) ? outermost(op, blocked) : nullptr;
    parts[part].modules.insert(op.origin->module);
    if (std::exchange(last, part) != part) ++parts[part].calls;
  }
  parts.erase(nullptr);
  for (auto& [module, part] : parts) {
    part.modules.erase(module);
    if (part.modules.size() >= kLeastLayers && part.calls <= kMostCalls * module->instances)
      found_.insert(module);
  }
}

const Module* CapturedModules::of(const Op& op) const {
  const Module* at = op.origin->module;
  while (at != nullptr && !found_.contains(at)) at = at->parent;
  return at;
}

}  // namespace ridgeline::fixes::cuda_graphs
