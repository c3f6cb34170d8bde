#include "tape.h"

#include <c10/util/hash.h>

#include <algorithm>

#include "bounds.h"

namespace ridgeline::replay {
namespace {

size_t hash_of_last_ops(const Tape::Node& node) {
  const Tape::Node& before = *node.parent;
  return c10::get_hash(node.step.signature, before.step.signature, before.parent->step.signature);
}

}  // namespace

std::vector<Step> Tape::Node::path() const {
  std::vector<Step> steps(length);
  for (const Node* node = this; node->length > 0; node = node->parent)
    steps[node->length - 1] = node->step;
  return steps;
}

Tape::Node* Tape::follow(Node& node, const Step& step) {
  const bool is_root = node.length == 0;
  // The root has too many children to search.
  std::vector<Node*>& candidates = is_root ? first_nodes_[step.signature] : node.children;
  for (Node* child : candidates) {
    if (child->step == step) return child;
  }
  const auto forms = std::ranges::count_if(node.children, [&](const Node* child) {
    return child->step.signature->op == step.signature->op;
  });
  if (std::cmp_greater_equal(forms, is_root ? kMaxBranchesAtRoot : kMaxBranches)) return nullptr;
  Node& child = nodes_.emplace_back(Node{step, &node, node.length + 1});
  node.children.push_back(&child);
  if (is_root) candidates.push_back(&child);
  return &child;
}

/// Cuts by length alone would drift through a loop that has no sync, and no stretch would recur.
/// So a cut is made again wherever the same few ops come by.
bool Tape::is_time_to_launch(const Node& node, int64_t held_bytes) {
  if (node.length < kMinStretchOps) return false;
  if (node.length >= kMaxStretchOps || held_bytes >= kMaxHeldBytes) {
    cuts_.insert(hash_of_last_ops(node));
    return true;
  }
  if (node.length < kUsefulStretchOps) return false;
  const bool always_ends_here = node.children.empty() && node.graphs && node.graphs->has_any();
  return always_ends_here || cuts_.contains(hash_of_last_ops(node));
}

bool Tape::leads_nowhere(const Signature& first) {
  constexpr uint32_t kTries = 8;
  constexpr uint32_t kCallsBetweenTries = 64;
  const uint32_t count = ++false_starts_[&first];
  return count > kTries && count % kCallsBetweenTries != 0;
}

void Tape::note_end(const Node& node, const Signature& first) {
  if (node.length >= kMinStretchOps) false_starts_[&first] = 0;
}

bool Tape::is_full() const { return nodes_.size() > kMaxTapeOps; }

void Tape::drop_graphs() {
  for (Node& node : nodes_) {
    if (node.graphs) node.graphs->drop();
  }
}

}  // namespace ridgeline::replay
