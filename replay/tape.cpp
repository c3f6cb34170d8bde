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
  // The root has too many children to search.
  std::vector<Node*>& children = node.length == 0 ? starts_[step.signature].nodes : node.children;
  const auto known = std::ranges::find(children, step, &Node::step);
  Node* next = known != children.end() ? *known : nullptr;
  if (next == nullptr && has_room_for(node, step))
    next = children.emplace_back(&nodes_.emplace_back(
        Node{step, &node, node.length + 1, node.launches + step.signature->launches}));
  if (next != nullptr) ++next->visits;
  return next;
}

bool Tape::has_room_for(const Node& node, const Step& step) {
  const c10::OperatorHandle& op = step.signature->op;
  if (node.length == 0) return forms_at_root_[op]++ < kMaxBranchesAtRoot;
  const auto is_alike = [&](const Node* child) { return child->step.signature->op == op; };
  return std::cmp_less(std::ranges::count_if(node.children, is_alike), kMaxBranches);
}

bool Tape::would_rejoin(const Node& node, const Signature& next) const {
  constexpr uint64_t kRarity = 16;
  if (node.length == 0 || !node.children.empty()) return false;
  const auto start = starts_.find(&next);
  return start != starts_.end() && start->second.long_stretches > kRarity * node.visits;
}

/// Cuts by length alone would drift through a loop that has no sync, and no stretch would recur.
/// So a cut is made again wherever the same few ops come by.
bool Tape::is_time_to_launch(const Node& node, int64_t held_bytes) {
  if (node.length < kMinStretchOps) return false;
  if (node.length >= kMaxStretchOps || held_bytes >= kMaxHeldBytes) {
    cuts_.insert(hash_of_last_ops(node));
    return true;
  }
  // Another thread always needs the work here, and could not capture it.
  if (node.children.empty() && node.ends_on_other_threads >= kVisitsToCapture) return true;
  if (node.length < kUsefulStretchOps) return false;
  const bool always_ends_here = node.children.empty() && node.graphs && node.graphs->has_any();
  return always_ends_here || cuts_.contains(hash_of_last_ops(node));
}

bool Tape::leads_nowhere(const Signature& first) {
  constexpr uint32_t kTries = 8;
  constexpr uint32_t kCallsBetweenTries = 64;
  const uint32_t count = ++starts_[&first].false_starts;
  return count > kTries && count % kCallsBetweenTries != 0;
}

void Tape::note_end(const Node& node, const Signature& first) {
  Start& start = starts_[&first];
  if (node.launches >= kMinStretchOps) start.false_starts = 0;
  start.long_stretches += node.length >= kUsefulStretchOps;
}

bool Tape::is_full() const { return nodes_.size() > kMaxTapeOps; }

void Tape::drop_graphs() {
  for (Node& node : nodes_) {
    if (node.graphs) node.graphs->drop();
  }
}

}  // namespace ridgeline::replay
