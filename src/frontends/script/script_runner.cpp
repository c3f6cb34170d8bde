#include "frontends/script/script_runner.h"

#include <fmt/core.h>

#include <cmath>
#include <filesystem>

#include "base/lists.h"
#include "base/numbers.h"
#include "base/units.h"
#include "capture/record/job_setup.h"
#include "decode/json_file.h"
#include "decode/kineto/envelope.h"
#include "frontends/script/whole_run_json.h"
#include "job/memory/fit.h"
#include "machine/hardware/rates.h"

namespace ridgeline {
namespace {

constexpr int kMaxProbeInRuns = 5;
constexpr std::chrono::seconds kMinProbeTime(120);

// python/ridgeline/hooks/simulate/target.py reads these two.

std::string describe_target(const Gpu& gpu, const Isolation& isolation, ScanSettings scan) {
  JsonWriter json(0);
  json.object([&] {
    json.field("name", gpu.driver_name.empty() ? gpu.name : gpu.driver_name);
    json.field("capability", std::lround(10 * compute_capability(gpu)));
    json.field("sms", std::lround(gpu.sms));
    json.field("memory_bytes", std::llround(memory_bytes(gpu)));
    json.field("allocator_bytes", std::llround(allocator_mib(gpu) * kBytesPerMib));
    json.field("room_bytes", std::llround(spare_mib({}, gpu) * kBytesPerMib));
    json.field("memory_gb_s", std::lround(gpu.memory_gb_s));
    json.field("l2_bytes", std::llround(gpu.l2_mib * kBytesPerMib));
    json.field("is_isolated", isolation.is_in_force());
    json.field("scan_s", scan.seconds);
    json.field("has_even_batches", scan.has_even_batches);
  });
  return std::move(json).finish();
}

std::string describe_probe(const MemoryProbe& probe, bool inputs_vary) {
  JsonWriter json(0);
  json.object([&] {
    json.field("setting", probe.setting);
    json.field("batch", std::llround(probe.batch));
    json.field("accumulates", probe.accumulates);
    json.field("uses_bf16", probe.uses_bf16);
    json.field("has_no_grad", probe.has_no_grad);
    json.field("gpus", std::llround(probe.gpus));
    json.field("inputs_vary", inputs_vary);
  });
  return std::move(json).finish();
}

std::string name_changes(const MemoryProbe& probe) {
  std::vector<std::string> changes = probe.apply;
  if (!probe.setting.empty()) changes.push_back("a batch of " + format_count(probe.batch));
  if (probe.accumulates) changes.emplace_back("accumulation");
  if (probe.uses_bf16) changes.emplace_back("bf16");
  if (probe.has_no_grad) changes.emplace_back("no_grad");
  if (probe.expands_segments) changes.emplace_back("expandable segments");
  if (probe.gpus > 0) changes.push_back(format_count(probe.gpus, "GPU"));
  return join(changes, ", ");
}

SimulatedScript read_spool(const std::string& stem, Exit exit) {
  SimulatedScript script{exit};
  if (std::filesystem::exists(stem + ".log")) script.log = read_padded(stem + ".log");
  if (!std::filesystem::exists(stem + ".run")) return script;
  const std::string text = read_padded(stem + ".run");
  const std::string_view object(text.data(), text.size() - scan::kPadding);
  script.run = read_whole_run(object);
  Recording told;
  kineto::read_recording_fact("notes", member_of(object, {"notes"}), told);
  script.notes = std::move(told.notes);
  return script;
}

}  // namespace

SimulatedScript ScriptRunner::run() {
  const Clock::time_point began = Clock::now();
  SimulatedScript script = start(nullptr);
  first_run_ = Clock::now() - began;
  inputs_vary_ = script.run && script.run->inputs_vary;
  return script;
}

std::optional<WholeRun> ScriptRunner::probe(const MemoryProbe& probe) {
  if (was_interrupted_) return std::nullopt;
  settings_.say("simulating it again with " + name_changes(probe));
  SimulatedScript script = start(&probe);
  if (script.exit.code != 0 || script.exit.signal != 0) return std::nullopt;
  if (script.run && script.run->is_in_doubt(spare_mib({}, gpu_))) return std::nullopt;
  return std::move(script.run);
}

SimulatedScript ScriptRunner::start(const MemoryProbe* probe) {
  const Scratch scratch(Scratch::Removal::kEvenIfKilled);
  std::vector<std::string> fixes = settings_.apply;
  if (probe != nullptr) append(fixes, probe->apply);
  Variables variables = install_hooks(scratch, fixes);
  variables["RIDGELINE_SIMULATE"] = describe_target(gpu_, isolation_, scan_);
  variables["WANDB_MODE"] = "disabled";  // the job's losses are made up
  ChildOptions options{.isolation = &isolation_, .kept = {scratch.path()}};
  Clock::time_point deadline = Clock::time_point::max();
  if (probe != nullptr) {
    variables["RIDGELINE_MEMORY_PROBE"] = describe_probe(*probe, inputs_vary_);
    if (probe->expands_segments) variables["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True";
    options.log = scratch.path() + "/output";
    deadline = Clock::now() + kMinProbeTime + kMaxProbeInRuns * first_run_;
  }
  std::optional<Exit> exit;
  {
    Child job(settings_.command, variables, signals_, options);
    while (!exit && Clock::now() < deadline && (probe == nullptr || !job.was_interrupted()))
      exit = job.wait_briefly();
    was_interrupted_ |= job.was_interrupted();
  }
  return read_spool(scratch.folder("spool") + "/simulated", exit.value_or(Exit{.code = 1}));
}

}  // namespace ridgeline
