#include "job/program/program.h"

#include "base/lists.h"
#include "base/text.h"

namespace ridgeline {

bool Op::has(Action::Kind kind) const {
  return any_in(actions, [kind](const Action& action) { return action.kind == kind; });
}

bool Op::has(Overhead overhead) const {
  return any_in(actions, [overhead](const Action& action) { return action.overhead == overhead; });
}

bool Op::launches() const { return has(Action::Kind::kLaunch); }

double Op::host_ns() const {
  return sum_over(actions, [](const Action& action) { return action.host_ns; });
}

double Op::gpu_ns() const {
  return sum_over(actions, [](const Action& action) { return action.gpu_ns; });
}

uint16_t Op::stream() const {
  const auto is_launch = [](const Action& action) { return action.kind == Action::Kind::kLaunch; };
  return std::find_if(actions.begin(), actions.end(), is_launch)->stream;
}

Work& Op::edit_work() {
  const auto edited = std::make_shared<Work>(*work);
  work = edited;
  return *edited;
}

void Op::drop() {
  std::erase_if(actions, [](const Action& action) {
    return action.kind == Action::Kind::kLaunch || action.kind == Action::Kind::kGlue;
  });
}

uint16_t Program::main_stream() const {
  std::vector<double> time_ns(std::max<size_t>(streams, 1));
  for (const Op& op : ops) {
    for (const Action& action : op.actions) {
      if (action.kind == Action::Kind::kLaunch && action.traits.op_class < OpClass::kCommunication)
        time_ns[action.stream] += action.gpu_ns;
    }
  }
  return static_cast<uint16_t>(std::max_element(time_ns.begin(), time_ns.end()) - time_ns.begin());
}

uint16_t Program::add_stream() { return streams + 1 < kEveryStream ? streams++ : streams - 1; }

bool Op::is_in_graph() const {
  return any_in(actions, [](const Action& action) { return action.in_graph; });
}

bool Program::recomputes() const {
  return any_in(ops, [](const Op& op) {
    const bool is_telling = op.is(OpClass::kAttention) || op.is(OpClass::kConvolution) ||
                            op.is(OpClass::kSoftmax) || op.is(OpClass::kNorm);
    return op.is_recomputed || (op.pass == Pass::kBackward && is_telling && !op.work->is_backward &&
                                !contains(op.name, "backward"));
  });
}

bool Program::generates() const {
  return serving.batch && serving.engine.empty() &&
         (shapes_vary || serving.batch->kind != "decode");
}

size_t Program::ops_through_head() const {
  const auto head =
      std::find_if(ops.rbegin(), ops.rend(), [](const Op& op) { return op.is(OpClass::kGemm); });
  return static_cast<size_t>(ops.rend() - head);
}

bool Program::trains() const {
  return any_in(ops, [](const Op& op) { return op.pass != Pass::kForward; });
}

bool Op::uploads() const { return any_in(actions, is_upload); }

std::string Op::place() const {
  const std::string op(called.empty() ? name : called);
  return origin->file.empty() ? op : op + " in " + origin->source();
}

double Program::paused_ns() const {
  return sum_over(pauses, [](const Pause& pause) { return pause.ns; });
}

}  // namespace ridgeline
