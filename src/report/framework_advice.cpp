#include "report/framework_advice.h"

#include <array>

#include "base/text.h"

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
  std::string_view clue;  // in the advice that it replaces
  std::string_view how;   // where $ is the number after the clue
};

// clang-format off
constexpr std::array kRewordings{
    Rewording{Framework::kTrainer, "num_workers=2 * current", "TrainingArguments(dataloader_num_workers=2 * current, dataloader_persistent_workers=True)"},
    Rewording{Framework::kTrainer, "DataLoader(..., num_workers=", "TrainingArguments(dataloader_num_workers=$, dataloader_persistent_workers=True)"},
    Rewording{Framework::kTrainer, "Give the DataLoader workers", "Give the loader workers, with dataloader_num_workers."},
    Rewording{Framework::kTrainer, "Raise the DataLoader's", "Raise dataloader_num_workers, or make each sample cheaper to load."},
    Rewording{Framework::kTrainer, "Keep them with DataLoader", "Keep them with dataloader_persistent_workers=True."},
    Rewording{Framework::kTrainer, "DataLoader(..., pin_memory=True)", "TrainingArguments(dataloader_pin_memory=True, accelerator_config={\"non_blocking\": True})"},
    Rewording{Framework::kTrainer, "Copy from pinned memory", "Set dataloader_pin_memory=True, and accelerator_config={\"non_blocking\": True}."},
    Rewording{Framework::kTrainer, "with torch.autocast(\"cuda\", torch.bfloat16)", "TrainingArguments(bf16=True)"},
    Rewording{Framework::kTrainer, "with torch.autocast(\"cuda\", torch.float16)", "TrainingArguments(fp16=True)"},
    Rewording{Framework::kTrainer, "model.to(torch.bfloat16)", "from_pretrained(..., dtype=torch.bfloat16)"},
    Rewording{Framework::kTrainer, "set_float32_matmul_precision", "TrainingArguments(tf32=True)"},
    Rewording{Framework::kTrainer, "torch.optim.AdamW(", "TrainingArguments(optim=\"adamw_torch_fused\")"},
    Rewording{Framework::kTrainer, "pass fused=True", "TrainingArguments(optim=\"adamw_torch_fused\")"},
    Rewording{Framework::kTrainer, "model = torch.compile(model)", "TrainingArguments(torch_compile=True)"},
    Rewording{Framework::kTrainer, "torch.cuda.CUDAGraph()", "TrainingArguments(torch_compile_mode=\"reduce-overhead\")  # with batches padded to one length"},
    Rewording{Framework::kTrainer, "capture a CUDA graph, compile", "Launch fewer and larger kernels: set torch_compile=True, or raise per_device_train_batch_size."},
    Rewording{Framework::kTrainer, "F.scaled_dot_product_attention(q, k, v)", "from_pretrained(..., attn_implementation=\"sdpa\")"},
    Rewording{Framework::kTrainer, "gradient_checkpointing_enable", "TrainingArguments(gradient_checkpointing=True)"},
    Rewording{Framework::kTrainer, "gradient_checkpointing_disable", "TrainingArguments(gradient_checkpointing=False)"},
    Rewording{Framework::kTrainer, "batch.chunk(", "# multiply gradient_accumulation_steps by $, and divide per_device_train_batch_size by it"},
    Rewording{Framework::kTrainer, "optimizer.step() after every ", "# multiply gradient_accumulation_steps by $, and divide per_device_train_batch_size by it"},
    Rewording{Framework::kTrainer, "DistributedDataParallel(model, bucket_cap_mb=", "TrainingArguments(ddp_bucket_cap_mb=$)"},
    Rewording{Framework::kTrainer, "fully_shard(layer)", "TrainingArguments(fsdp=\"full_shard auto_wrap\")  # or train fewer weights, as LoRA does"},
    Rewording{Framework::kTrainer, "total += loss.detach()", "TrainingArguments(logging_nan_inf_filter=False)  # Trainer's own wait; one in the model needs an edit there"},
    Rewording{Framework::kTrainer, "Keep results on the GPU", "Set logging_nan_inf_filter=False, and raise logging_steps. A wait in the model needs an edit there."},
    Rewording{Framework::kTrainer, "Save less often", "Raise save_steps, or set save_only_model=True."},
    Rewording{Framework::kTrainer, "Evaluate less often", "Raise eval_steps or per_device_eval_batch_size, or evaluate on fewer samples."},
    Rewording{Framework::kTrainer, "empty_cache() out of the loop", "Leave out torch_empty_cache_steps, and any callback that empties the cache."},

    Rewording{Framework::kLightning, "with torch.autocast(\"cuda\", torch.bfloat16)", "Trainer(precision=\"bf16-mixed\")"},
    Rewording{Framework::kLightning, "with torch.autocast(\"cuda\", torch.float16)", "Trainer(precision=\"16-mixed\")"},
    Rewording{Framework::kLightning, "model.to(torch.bfloat16)", "Trainer(precision=\"bf16-true\")"},
    Rewording{Framework::kLightning, "DataLoader(..., pin_memory=True)", "DataLoader(..., pin_memory=True)  # Lightning then copies with no wait"},
    Rewording{Framework::kLightning, "torch.cuda.CUDAGraph()", "model = torch.compile(model, mode=\"reduce-overhead\")  # before fit"},
    Rewording{Framework::kLightning, "cudnn.benchmark = False", "Trainer(benchmark=False)"},
    Rewording{Framework::kLightning, "batch.chunk(", "# multiply Trainer's accumulate_grad_batches by $, and divide the loader's batch_size by it"},
    Rewording{Framework::kLightning, "optimizer.step() after every ", "# multiply Trainer's accumulate_grad_batches by $, and divide the loader's batch_size by it"},
    Rewording{Framework::kLightning, "DistributedDataParallel(model, bucket_cap_mb=", "Trainer(strategy=DDPStrategy(bucket_cap_mb=$))"},
    Rewording{Framework::kLightning, "fully_shard(layer)", "Trainer(strategy=\"fsdp\")  # or train fewer weights, as LoRA does"},
    Rewording{Framework::kLightning, "total += loss.detach()", "self.log(\"loss\", loss)  # a tensor, and not .item(); prog_bar=True reads it in each step"},
    Rewording{Framework::kLightning, "Evaluate less often", "Raise Trainer's val_check_interval, or lower its limit_val_batches."},
    Rewording{Framework::kLightning, "Save less often", "Raise ModelCheckpoint's every_n_train_steps, or give Trainer the plugin AsyncCheckpointIO."},

    Rewording{Framework::kAccelerate, "with torch.autocast(\"cuda\", torch.bfloat16)", "Accelerator(mixed_precision=\"bf16\")"},
    Rewording{Framework::kAccelerate, "with torch.autocast(\"cuda\", torch.float16)", "Accelerator(mixed_precision=\"fp16\")"},
    Rewording{Framework::kAccelerate, "DataLoader(..., pin_memory=True)", "DataLoader(..., pin_memory=True)\nAccelerator(dataloader_config=DataLoaderConfiguration(non_blocking=True))"},
    Rewording{Framework::kAccelerate, "model = torch.compile(model)", "Accelerator(dynamo_backend=\"inductor\")"},
    Rewording{Framework::kAccelerate, "batch.chunk(", "Accelerator(gradient_accumulation_steps=$)  # under accelerator.accumulate(model), with a batch that much smaller"},
    Rewording{Framework::kAccelerate, "DistributedDataParallel(model, bucket_cap_mb=", "Accelerator(kwargs_handlers=[DistributedDataParallelKwargs(bucket_cap_mb=$)])"},
    Rewording{Framework::kAccelerate, "with model.no_sync()", "Run each forward and backward pass under `with accelerator.accumulate(model):`."},

    Rewording{Framework::kServer, "in loader workers", "This is the engine's own work between steps. Overlap it with the GPU's, as asynchronous scheduling does, or serve more requests at once."},
};
// clang-format on

void reword(Framework framework, std::string& how) {
  for (const Rewording& row : kRewordings) {
    const size_t found = row.framework == framework ? how.find(row.clue) : std::string::npos;
    if (found == std::string::npos) continue;
    const std::string rest = how.substr(found + row.clue.size());
    how = row.how;
    if (const size_t mark = how.find('$'); mark != std::string::npos)
      how.replace(mark, 1, rest.substr(0, rest.find_first_not_of("0123456789.")));
    return;
  }
}

template <typename List>
void reword_each(Framework framework, List& list) {
  for (auto& advice : list) reword(framework, advice.how);
}

}  // namespace

void reword_for_framework(const Workload& workload, Report& report) {
  const Framework framework = framework_of(workload);
  reword_each(framework, report.fixes);
  reword_each(framework, report.not_worth_it);
  reword_each(framework, report.diagnoses);
  if (report.combination) reword_each(framework, report.combination->fixes);
  if (!report.simulation) return;
  for (MemoryRemedy& remedy : report.simulation->remedies) {
    std::vector<std::string> parts;  // one on each line
    for (const std::string_view part : split(remedy.how, '\n'))
      reword(framework, parts.emplace_back(part));
    remedy.how = join(parts, "\n");
  }
}

void reword_for_framework(const Workload& workload, WhatIf& whatif) {
  reword_each(framework_of(workload), whatif.applied);
}

}  // namespace ridgeline
