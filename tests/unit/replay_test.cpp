#include "machine/simulator/replay.h"

#include <gtest/gtest.h>
#include <rapidcheck.h>
#include <rapidcheck/gtest.h>

#include "base/lists.h"
#include "decode/load.h"
#include "frontends/trace/trace_job.h"
#include "frontends/trace/usual_step.h"
#include "machine/cost/kernel_time.h"
#include "machine/hardware/catalogue.h"
#include "predict/fixes/fix.h"

namespace ridgeline {
namespace {

using Kind = Action::Kind;

Program program_of(const std::vector<Action>& actions) {
  const auto work = std::make_shared<const Work>();
  Program program{.streams = 2, .events = 2};
  for (const Action& action : actions)
    program.ops.push_back({.actions = {action}, .work = work, .measured_work = work});
  return program;
}

Action launch(double host_ns, double gpu_ns, uint16_t stream = 0) {
  return {.kind = Kind::kLaunch, .host_ns = host_ns, .stream = stream, .gpu_ns = gpu_ns};
}

double step_ns(const Program& program) { return Schedule(lower(program, {})).step_ns(); }

TEST(Simulator, TheSlowerOfHostAndGpuSetsTheStep) {
  EXPECT_EQ(step_ns(program_of({launch(10, 1), launch(10, 1)})), 20);
  EXPECT_EQ(step_ns(program_of({launch(10, 50), launch(10, 50)})), 100);
}

TEST(Simulator, ASyncPutsHostAndGpuInSeries) {
  EXPECT_EQ(step_ns(program_of({launch(10, 50), {Kind::kSync, 0, kEveryStream}})), 60);
}

TEST(Simulator, ASlowerKernelDelaysAnotherStreamOnlyIfThatWaitsForIt) {
  const auto step_with = [](double producer_ns, bool waits) {
    return step_ns(program_of({launch(1, producer_ns, 0),
                               {Kind::kRecord, 0, 0, 0},
                               {waits ? Kind::kStreamWait : Kind::kGlue, 0, 1, 0},
                               launch(1, 100, 1),
                               {Kind::kSync, 0, 1}}));
  };
  EXPECT_EQ(step_with(50, true) - step_with(20, true), 30);
  EXPECT_EQ(step_with(50, false), step_with(20, false));
}

TEST(Simulator, ASyncOfTheDeviceWaitsForEveryStreamButLooksOnlyAtThoseWithNewWork) {
  constexpr uint16_t kStreams = 300;
  std::vector<Action> actions;
  for (uint16_t stream = 0; stream < kStreams; stream += 2)
    append(actions,
           {launch(1, 50, stream), launch(1, 9, stream + 1), {Kind::kSync, 0, kEveryStream}});
  Program program = program_of(actions);
  program.streams = kStreams;
  EXPECT_EQ(step_ns(program), 51 * kStreams / 2);
  const Graph graph = lower(program, {});
  size_t edges = 0;
  for (uint32_t node = 0; node < graph.size(); ++node) edges += graph.edges_into(node).size();
  EXPECT_LT(edges, 3 * graph.size());
}

TEST(Simulator, AFullQueueKeepsTheHostFromHidingAStall) {
  std::vector<Action> actions(2024, launch(1, 100));
  actions.push_back({Kind::kLoad, 150'000});
  // The GPU has only the last 1,024 kernels to work on while the host loads.
  EXPECT_NEAR(step_ns(program_of(actions)), 1000 * 100 + 150'000, 200);
}

TEST(Fixes, LeaveAPartlyQuantisedServerAsItIs) {
  std::vector<Action> actions;
  for (const OpClass op_class : {OpClass::kGemm, OpClass::kAttention}) {
    for (const bool is_quantised : {false, true}) {
      actions.push_back(launch(1, 100'000));
      actions.back().traits = {.op_class = op_class, .is_quantised = is_quantised};
    }
  }
  Job job{.program = program_of(actions), .machine = {find_gpu("H100")}};
  job.program.serving.engine = "vllm";
  job.program.serving.batch = ServedBatch{.kind = "decode"};
  const std::vector<std::string> ids{"fp8", "int4-weights", "fp8-kv-cache"};
  for (const FixChoice& choice : choose_fixes(ids)) {
    EXPECT_FALSE(apply_fix(choice, job).changed_program()) << choice.fix->id;
    EXPECT_EQ(step_ns(job.program), 400'000) << choice.fix->id;
  }
}

Program any_program() {
  std::vector<Action> actions{launch(1, 1)};
  for (int count = *rc::gen::inRange(1, 30); count > 0; --count) {
    Action action = launch(*rc::gen::inRange(1, 40), 0, *rc::gen::inRange<uint16_t>(0, 2));
    action.kind = *rc::gen::element(Kind::kLaunch, Kind::kLaunch, Kind::kLaunch, Kind::kGlue,
                                    Kind::kSync, Kind::kRecord, Kind::kStreamWait);
    if (action.kind == Kind::kLaunch) action.gpu_ns = *rc::gen::inRange(1, 200);
    if (action.kind != Kind::kSync) action.event = *rc::gen::inRange(0U, 2U);
    actions.push_back(action);
  }
  Program program = program_of(actions);
  program.latencies = {2, 1, 0, 3};
  return program;
}

RC_GTEST_PROP(Simulator, AFasterNodeNeverLengthensTheStep, ()) {
  const Program program = any_program();
  Graph graph = lower(program, {});
  const Schedule before(graph);
  graph.nodes()[*rc::gen::inRange(0U, graph.size())].duration_ns *=
      *rc::gen::element(0.0, 0.5, 0.9);
  const Schedule after(graph);
  RC_ASSERT(after.end_ns() <= before.end_ns());
  RC_ASSERT(after.step_ns() <= before.step_ns() + 1e-6);
}

RC_GTEST_PROP(Simulator, NoStepIsShorterThanItsCriticalPathOrAnyLane, ()) {
  const Program program = any_program();
  const Graph graph = lower(program, {});
  const Schedule schedule(graph);
  const double path_ns =
      sum_over(schedule.critical_path(), [](auto& link) { return link.time_ns; });
  RC_ASSERT(std::abs(path_ns - schedule.step_ns()) < 1e-2);
  RC_ASSERT(schedule.step_ns() >= sum_over(program.ops, [](const Op& op) { return op.host_ns(); }));
  for (const uint16_t stream : {uint16_t{0}, uint16_t{1}}) {
    const auto on_stream = [&](const Op& op) {
      return op.actions[0].stream == stream ? op.gpu_ns() : 0;
    };
    RC_ASSERT(schedule.step_ns() >= sum_over(program.ops, on_stream));
  }
}

TEST(Fixes, ApplyingOneTwiceEqualsApplyingItOnce) {
  constexpr size_t kForOtherJobs = 10;  // such as ranks and servers, which tests/golden has
  std::set<std::string_view> exercised;
  const std::string fit = "bench/accuracy/recordings/fit/";
  for (const std::string& name :
       {fit + "h100-b/vit-train.base", fit + "h100-b/dlrm-train.base",
        fit + "h100-b/vgg-infer.base", fit + "h100-a/alexnet-train.base",
        fit + "h100-a/ffn-wide-infer.base", std::string("examples/gpt2-train")}) {
    const Timeline timeline = load_timeline(RIDGELINE_ROOT + name + ".json.zst");
    const Workload workload(timeline);
    Job base = timed_job_of(workload, {});
    std::vector<Action>& first = base.program.ops[0].actions;
    first.insert(first.begin(), {Kind::kLoad, 5e7});
    const auto step_ms = [](const Job& job) { return Replay(job.program, job.machine).step_ms(); };
    for (const Fix* fix : all_fixes()) {
      Job job = base;
      const bool changed = apply_fix({fix}, job).changed_program();
      const double once_ms = step_ms(job);
      if (changed) exercised.insert(fix->id);
      if (!changed) {
        EXPECT_EQ(once_ms, step_ms(base)) << name << ' ' << fix->id;
      }
      apply_fix({fix}, job);
      EXPECT_EQ(step_ms(job), once_ms) << name << ' ' << fix->id;
    }
  }
  EXPECT_EQ(exercised.size(), all_fixes().size() - kForOtherJobs);
}

double gemm_ns(double m, double n, double k, Dtype dtype) {
  const Matmul matmul{1, m, n, k};
  const Work work{OpClass::kGemm,   dtype, matmul.flop(), {{m * k, dtype}, {k * n, dtype}},
                  {{m * n, dtype}}, matmul};
  return kernel_time_ns(work, 1, find_gpu("H100"), {});
}

TEST(KernelTime, IsNearWhatAnH100Measures) {
  EXPECT_NEAR(gemm_ns(8192, 8192, 8192, Dtype::kBf16), 1.37e6, 0.15e6);
  EXPECT_NEAR(gemm_ns(4096, 3072, 768, Dtype::kFp32), 411e3, 60e3);
  EXPECT_NEAR(gemm_ns(1, 28672, 8192, Dtype::kBf16), 153e3, 20e3);
}

TEST(KernelTime, OneRowPastAWaveCostsFarMoreThanARow) {
  EXPECT_GT(gemm_ns(132 * 128 + 1, 256, 4096, Dtype::kBf16),
            1.05 * gemm_ns(132 * 128, 256, 4096, Dtype::kBf16));
}

}  // namespace
}  // namespace ridgeline
