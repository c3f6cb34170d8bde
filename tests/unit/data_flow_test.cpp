#include "job/program/data_flow.h"

#include <gtest/gtest.h>

#include <random>
#include <set>

#include "frontends/trace/tensor_inference.h"
#include "job/program/fusion.h"

namespace ridgeline {
namespace {

constexpr double kNarrow = 1 << 20;
constexpr double kWide = 4 * kNarrow;

/// Writes a step with the true ids, which a trace would not have.
class StepBuilder {
 public:
  Operand tensor(double elements, bool is_weight = false) {
    return {elements, Dtype::kFp32, is_weight, program.add_tensor()};
  }
  Operand run(std::string_view name, OpClass op_class, std::vector<Operand> reads,
              double elements) {
    const auto work = std::make_shared<const Work>(
        Work{op_class, Dtype::kFp32, 0, std::move(reads), {tensor(elements)}});
    program.ops.push_back({.name = name,
                           .pass = pass,
                           .actions = {{Action::Kind::kLaunch}},
                           .work = work,
                           .measured_work = work,
                           .sequence = pass == Pass::kForward ? ++sequence : sequence});
    return work->writes[0];
  }
  Operand map(std::string_view name, const std::vector<Operand>& reads) {
    return run(name, OpClass::kElementwise, reads, reads[0].elements);
  }
  Operand linear(const Operand& input, double elements) {
    return run("aten::mm", OpClass::kGemm, {input, tensor(4096, true)}, elements);
  }

  Program program;
  Pass pass = Pass::kForward;
  uint32_t sequence = 0;
};

/// For each op, the ops that wrote its inputs.
std::vector<std::multiset<size_t>> producers_in(const Program& program) {
  const DataFlow flow(program);
  std::vector<std::multiset<size_t>> producers(program.ops.size());
  for (size_t op = 0; op < producers.size(); ++op) {
    for (const size_t value : flow.reads(op)) producers[op].insert(flow[value].writer);
  }
  return producers;
}

Program as_inferred(Program program) {
  for (Op& op : program.ops) {
    Work& work = op.edit_work();
    for (Operand& operand : work.reads) operand.id = kUnknownTensor;
    for (Operand& operand : work.writes) operand.id = kUnknownTensor;
  }
  infer_tensor_ids(program);
  return program;
}

std::vector<FusionGroup> fuse_all(const Program& program) {
  return find_fusion_groups(program, std::vector(program.ops.size(), true));
}

TEST(TensorInference, FindsResidualConnectionsAndSharedInputs) {
  StepBuilder step;
  Operand stream = step.linear(step.tensor(kWide), kNarrow);
  for (int layer = 0; layer < 3; ++layer) {
    const Operand normed = step.run("aten::layer_norm", OpClass::kNorm, {stream}, kNarrow);
    const Operand query = step.linear(normed, kNarrow);
    const Operand key = step.linear(normed, kNarrow);
    const Operand mixed = step.run("attention", OpClass::kAttention, {query, key}, kNarrow);
    stream = step.map("aten::add", {stream, step.linear(mixed, kNarrow)});
  }
  EXPECT_EQ(producers_in(as_inferred(step.program)), producers_in(step.program));
}

/// A gated layer, and its backward pass as far as the gate.
Program gated_layer() {
  StepBuilder step;
  const Operand input = step.tensor(kNarrow);
  const Operand gate = step.linear(input, kWide);
  const Operand open = step.map("aten::silu", {gate});
  const Operand up = step.linear(input, kWide);
  const Operand result = step.linear(step.map("aten::mul", {up, open}), kNarrow);
  step.pass = Pass::kBackward;
  const Operand gradient = step.run("aten::bmm", OpClass::kGemm, {result, step.tensor(7)}, kWide);
  step.sequence = 4;
  const Operand of_up = step.map("aten::mul", {gradient, open});
  const Operand of_open = step.map("aten::mul", {gradient, up});
  step.sequence = 2;
  const Operand of_gate = step.map("aten::silu_backward", {of_open, gate});
  step.sequence = 1;
  step.run("aten::bmm", OpClass::kGemm, {of_gate, of_up}, 1);
  return step.program;
}

TEST(TensorInference, TiesBackwardOpsToWhatTheirForwardOpsSaved) {
  const Program program = gated_layer();
  auto inferred = producers_in(as_inferred(program));
  EXPECT_EQ(inferred[6], producers_in(program)[6]);
  EXPECT_EQ(inferred[7], producers_in(program)[7]);
  EXPECT_EQ(inferred[8], producers_in(program)[8]);
}

TEST(Fusion, ReachesAcrossAMatmulAndRecomputesWhatOnlyTheBackwardPassNeeds) {
  const std::vector<FusionGroup> groups = fuse_all(gated_layer());
  ASSERT_FALSE(groups.empty());
  EXPECT_EQ(groups[0].ops, (std::vector<size_t>{1, 3}));
  EXPECT_EQ(groups[0].work.reads.size(), 2U);
  EXPECT_EQ(groups[0].work.writes.size(), 1U);
}

TEST(Fusion, WritesEveryTensorBeforeItIsRead) {
  for (unsigned seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    StepBuilder step;
    std::vector<Operand> tensors{step.tensor(kNarrow)};
    const auto any = [&] {
      return tensors[tensors.size() - 1 - random() % std::min<size_t>(4, tensors.size())];
    };
    for (int op = 0; op < 30; ++op) {
      step.pass = op < 20 ? Pass::kForward : Pass::kBackward;
      tensors.push_back(random() % 4 == 0 ? step.linear(any(), kNarrow)
                                          : step.map("aten::mul", {any(), any()}));
    }
    Program fused = step.program;
    for (const FusionGroup& group : fuse_all(step.program)) {
      for (const size_t op : std::span(group.ops).first(group.ops.size() - 1)) fused.ops[op].drop();
      fused.ops[group.ops.back()].edit_work() = group.work;
    }
    const DataFlow flow(fused);
    for (const DataFlow::Value& value : flow.values()) {
      const bool is_given = value.operand.is_weight || value.operand.id == tensors[0].id;
      EXPECT_TRUE(value.writer != kNone || is_given) << "seed " << seed;
    }
  }
}

}  // namespace
}  // namespace ridgeline
