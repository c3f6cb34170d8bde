#include "predict/fixes/sync_remedies.h"

#include <fmt/core.h>

#include <map>
#include <string>
#include <vector>

#include "base/text.h"

namespace ridgeline {
namespace {

enum class SyncSite : uint8_t { kOwnLoop, kTrainersNanFilter, kTrainersLog, kBeyondSettings };

SyncSite site_of(const Op& op) {
  const Origin& origin = *op.origin;
  if (!contains(origin.file, "transformers/trainer"))
    return is_in_model(op) ? SyncSite::kBeyondSettings : SyncSite::kOwnLoop;
  if (origin.function == "_maybe_log_save_evaluate") return SyncSite::kTrainersLog;
  // The only tensor that its loop branches on is whether the loss is finite.
  const bool is_filter = is_one_of(origin.function, {"_inner_training_loop", "_run_epoch"}) &&
                         contains(op.called, "is_nonzero");
  return is_filter ? SyncSite::kTrainersNanFilter : SyncSite::kBeyondSettings;
}

struct SyncWording {
  std::string_view nan_filter;
  std::string_view log;
  std::string_view edit;  // formatted with the place
  std::string_view separator;
};

HowTo word_remedies(std::span<const Op* const> syncs, const HowTo& in_own_loop,
                    const SyncWording& wording) {
  std::map<SyncSite, const Op*> first_at;
  for (const Op* op : syncs) first_at.try_emplace(site_of(*op), op);
  std::vector<std::string> parts;
  for (const auto& [site, op] : first_at) {
    switch (site) {
      case SyncSite::kOwnLoop:
        if (first_at.size() == 1) return in_own_loop;
        parts.push_back(in_own_loop.text);
        break;
      case SyncSite::kTrainersNanFilter: parts.emplace_back(wording.nan_filter); break;
      case SyncSite::kTrainersLog: parts.emplace_back(wording.log); break;
      case SyncSite::kBeyondSettings:
        parts.push_back(fmt::format(fmt::runtime(wording.edit), op->origin->describe()));
        break;
    }
  }
  return join(parts, wording.separator);
}

}  // namespace

bool is_in_model(const Op& op) {
  return op.origin->module != nullptr ||
         contains_any(op.origin->file, {"transformers/models/", "transformers/modeling_",
                                        "transformers/masking_utils", "transformers/cache_utils"});
}

HowTo code_against_syncs(std::span<const Op* const> syncs, const HowTo& in_own_loop) {
  return word_remedies(syncs, in_own_loop,
                       {"TrainingArguments(logging_nan_inf_filter=False)",
                        "# raise TrainingArguments' logging_steps",
                        "# remove the .item(), .cpu() or `if x:` at {}", "\n"});
}

HowTo sentences_against_syncs(std::span<const Op* const> syncs, const HowTo& in_own_loop) {
  return word_remedies(
      syncs, in_own_loop,
      {"Set logging_nan_inf_filter=False, for Trainer's check of the loss.",
       "Raise logging_steps, for Trainer's log.",
       "Edit {} so that it needs no value from the GPU, or avoid that branch.", " "});
}

}  // namespace ridgeline
