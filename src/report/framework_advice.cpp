#include "report/framework_advice.h"

#include <fmt/core.h>

#include <array>

#include "base/text.h"
#include "decode/timeline/whole_run.h"
#include "predict/memory_remedies.h"

namespace ridgeline {
namespace {

enum class Framework : uint8_t { kNone, kAccelerate, kLightning, kTrainer, kServer };

/// Trainer itself runs on Accelerate, so the later ones decide.
Framework framework_in(std::string_view file) {
  if (contains(file, "transformers/trainer.py")) return Framework::kTrainer;
  if (contains_any(file, {"lightning/pytorch/loops/", "pytorch_lightning/loops/"}))
    return Framework::kLightning;
  return contains(file, "accelerate/accelerator.py") ? Framework::kAccelerate : Framework::kNone;
}

Framework framework_of(const Workload& workload) {
  if (workload.served.is_server()) return Framework::kServer;
  const Timeline& timeline = workload.timeline;
  Framework found = Framework::kNone;
  for (StringId name = 0; name < timeline.names.size(); ++name)
    found = std::max(found, framework_in(timeline.names[name]));
  if (timeline.run_profile) {
    for (const SampledFrame& frame : timeline.run_profile->samples.frames)
      found = std::max(found, framework_in(frame.file));
  }
  return found;
}

struct Rewording {
  Framework framework;
  AdviceKind kind;
  std::string_view code;      // for a fix or a remedy; it is formatted with the tag's amount
  std::string_view sentence;  // for a cause
};

// clang-format off
constexpr auto kRewordings = std::to_array<Rewording>({
    {Framework::kTrainer, AdviceKind::kAddWorkers, "TrainingArguments(dataloader_num_workers={:g}, dataloader_persistent_workers=True)", "Give the loader workers, with dataloader_num_workers."},
    {Framework::kTrainer, AdviceKind::kDoubleWorkers, "TrainingArguments(dataloader_num_workers=2 * current, dataloader_persistent_workers=True)"},
    {Framework::kTrainer, AdviceKind::kMoreWorkers, "", "Raise dataloader_num_workers, or make each sample cheaper to load."},
    {Framework::kTrainer, AdviceKind::kKeepWorkers, "", "Keep them with dataloader_persistent_workers=True."},
    {Framework::kTrainer, AdviceKind::kPinMemory, "TrainingArguments(dataloader_pin_memory=True, accelerator_config={{\"non_blocking\": True}})", "Set dataloader_pin_memory=True, and accelerator_config={\"non_blocking\": True}."},
    {Framework::kTrainer, AdviceKind::kAutocastBf16, "TrainingArguments(bf16=True)"},
    {Framework::kTrainer, AdviceKind::kAutocastFp16, "TrainingArguments(fp16=True)"},
    {Framework::kTrainer, AdviceKind::kBf16Weights, "from_pretrained(..., dtype=torch.bfloat16)"},
    {Framework::kTrainer, AdviceKind::kTf32, "TrainingArguments(tf32=True)"},
    {Framework::kTrainer, AdviceKind::kFusedAdamW, "TrainingArguments(optim=\"adamw_torch_fused\")"},
    {Framework::kTrainer, AdviceKind::kCompile, "TrainingArguments(torch_compile=True)"},
    {Framework::kTrainer, AdviceKind::kCaptureGraph, "TrainingArguments(torch_compile_mode=\"reduce-overhead\")  # with batches padded to one length"},
    {Framework::kTrainer, AdviceKind::kLaunchLess, "", "Launch fewer and larger kernels: set torch_compile=True, or raise per_device_train_batch_size."},
    {Framework::kTrainer, AdviceKind::kFusedAttention, "from_pretrained(..., attn_implementation=\"sdpa\")"},
    {Framework::kTrainer, AdviceKind::kCheckpointActivations, "TrainingArguments(gradient_checkpointing=True)"},
    {Framework::kTrainer, AdviceKind::kNoCheckpointing, "TrainingArguments(gradient_checkpointing=False)"},
    {Framework::kTrainer, AdviceKind::kAccumulateGradients, "# multiply gradient_accumulation_steps by {:g}, and divide per_device_train_batch_size by it"},
    {Framework::kTrainer, AdviceKind::kBucketSize, "TrainingArguments(ddp_bucket_cap_mb={:g})"},
    {Framework::kTrainer, AdviceKind::kShard, "TrainingArguments(fsdp=\"full_shard auto_wrap\")  # or train fewer weights, as LoRA does"},
    {Framework::kTrainer, AdviceKind::kSaveLess, "", "Raise save_steps, or set save_only_model=True."},
    {Framework::kTrainer, AdviceKind::kEvaluateLess, "", "Raise eval_steps or per_device_eval_batch_size, or evaluate on fewer samples."},
    {Framework::kTrainer, AdviceKind::kKeepCache, "# remove torch_empty_cache_steps, and any callback that empties the cache", "Remove torch_empty_cache_steps, and any callback that empties the cache."},

    {Framework::kLightning, AdviceKind::kAutocastBf16, "Trainer(precision=\"bf16-mixed\")"},
    {Framework::kLightning, AdviceKind::kAutocastFp16, "Trainer(precision=\"16-mixed\")"},
    {Framework::kLightning, AdviceKind::kBf16Weights, "Trainer(precision=\"bf16-true\")"},
    {Framework::kLightning, AdviceKind::kPinMemory, "DataLoader(..., pin_memory=True)  # Lightning then copies without blocking"},
    {Framework::kLightning, AdviceKind::kCaptureGraph, "model = torch.compile(model, mode=\"reduce-overhead\")  # before fit"},
    {Framework::kLightning, AdviceKind::kNoCudnnSearch, "Trainer(benchmark=False)", "Set Trainer's benchmark=False, or keep the shapes fixed."},
    {Framework::kLightning, AdviceKind::kAccumulateGradients, "# multiply Trainer's accumulate_grad_batches by {:g}, and divide the loader's batch_size by it"},
    {Framework::kLightning, AdviceKind::kBucketSize, "Trainer(strategy=DDPStrategy(bucket_cap_mb={:g}))"},
    {Framework::kLightning, AdviceKind::kShard, "Trainer(strategy=\"fsdp\")  # or train fewer weights, as LoRA does"},
    {Framework::kLightning, AdviceKind::kKeepResultsOnGpu, "self.log(\"loss\", loss)  # a tensor, and not .item(); prog_bar=True reads it in each step"},
    {Framework::kLightning, AdviceKind::kEvaluateLess, "", "Raise Trainer's val_check_interval, or lower its limit_val_batches."},
    {Framework::kLightning, AdviceKind::kSaveLess, "", "Raise ModelCheckpoint's every_n_train_steps, or give Trainer the plugin AsyncCheckpointIO."},

    {Framework::kAccelerate, AdviceKind::kAutocastBf16, "Accelerator(mixed_precision=\"bf16\")"},
    {Framework::kAccelerate, AdviceKind::kAutocastFp16, "Accelerator(mixed_precision=\"fp16\")"},
    {Framework::kAccelerate, AdviceKind::kPinMemory, "DataLoader(..., pin_memory=True)\nAccelerator(dataloader_config=DataLoaderConfiguration(non_blocking=True))"},
    {Framework::kAccelerate, AdviceKind::kCompile, "Accelerator(dynamo_backend=\"inductor\")"},
    {Framework::kAccelerate, AdviceKind::kAccumulateGradients, "Accelerator(gradient_accumulation_steps={:g})  # under accelerator.accumulate(model), with a batch that much smaller"},
    {Framework::kAccelerate, AdviceKind::kBucketSize, "Accelerator(kwargs_handlers=[DistributedDataParallelKwargs(bucket_cap_mb={:g})])"},
    {Framework::kAccelerate, AdviceKind::kSkipReductions, "", "Run each forward and backward pass under `with accelerator.accumulate(model):`."},

    {Framework::kServer, AdviceKind::kMoveHostWork, "", "This is the engine's own work between steps. Overlap it with the GPU's, as asynchronous scheduling does, or serve more requests at once."},
});
// clang-format on

Rewording rewording_of(Framework framework, AdviceKind kind) {
  const auto* row = std::ranges::find_if(kRewordings, [&](const Rewording& one) {
    return one.framework == framework && one.kind == kind;
  });
  return row == kRewordings.end() ? Rewording{} : *row;
}

void reword_code(Framework framework, AdviceTag tag, std::string& how) {
  const std::string_view code = rewording_of(framework, tag.kind).code;
  if (!code.empty()) how = fmt::format(fmt::runtime(code), tag.amount);
}

template <typename Fixes>
void reword_fixes(Framework framework, Fixes& fixes) {
  for (Advice& fix : fixes) reword_code(framework, fix.tag, fix.how);
}

/// A remedy has one line for each of its ids.
void reword_remedies(Framework framework, bool is_sharded, std::vector<MemoryRemedy>& remedies) {
  for (MemoryRemedy& remedy : remedies) {
    const std::vector<std::string_view> ids = split(remedy.id, ',');
    std::vector<std::string> lines;
    for (const std::string_view line : split(remedy.how, '\n')) lines.emplace_back(line);
    for (size_t i = 0; i < std::min(ids.size(), lines.size()); ++i)
      reword_code(framework, tag_of_remedy(ids[i], is_sharded), lines[i]);
    remedy.how = join(lines, "\n");
  }
}

}  // namespace

void reword_for_framework(const Workload& workload, Report& report) {
  const Framework framework = framework_of(workload);
  reword_fixes(framework, report.fixes);
  reword_fixes(framework, report.not_worth_it);
  if (report.combination) reword_fixes(framework, report.combination->fixes);
  for (Diagnosis& cause : report.diagnoses) {
    const std::string_view sentence = rewording_of(framework, cause.tag.kind).sentence;
    if (!sentence.empty()) cause.how = sentence;
  }
  const std::shared_ptr<const WholeRun>& run = workload.timeline.whole_run;
  if (report.simulation)
    reword_remedies(framework, run && run->is_sharded, report.simulation->remedies);
}

void reword_for_framework(const Workload& workload, WhatIf& whatif) {
  reword_fixes(framework_of(workload), whatif.applied);
}

void reword_for_framework(const MemoryCrash& crash, OutOfMemory& explained) {
  Framework framework = Framework::kNone;
  for (const std::string& file : crash.files) framework = std::max(framework, framework_in(file));
  reword_remedies(framework, false, explained.remedies);
}

}  // namespace ridgeline
