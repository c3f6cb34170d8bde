// Storages whose address has been given to another library, which may use it at any time.
#pragma once

#include <algorithm>
#include <unordered_map>

#include "call.h"

namespace ridgeline::replay {

class Exports {
 public:
  void add(const c10::Storage& storage) {
    if (storages_.size() >= sweep_size_) {
      std::erase_if(storages_, [](const auto& entry) { return entry.second.expired(); });
      sweep_size_ = 2 * storages_.size() + 64;
    }
    storages_.try_emplace(storage.unsafeGetStorageImpl(), storage.getWeakStorageImpl());
  }

  bool is_empty() {
    while (!storages_.empty() && storages_.begin()->second.expired())
      storages_.erase(storages_.begin());
    return storages_.empty();
  }

  bool are_touched_by(const Call& call) const {
    return !storages_.empty() && std::ranges::any_of(call.operands(), [&](const auto& operand) {
      return storages_.contains(operand.tensor->storage().unsafeGetStorageImpl());
    });
  }

 private:
  /// The weak pointer keeps the key from being reused, but not the memory from being freed.
  std::unordered_map<const c10::StorageImpl*, c10::weak_intrusive_ptr<c10::StorageImpl>> storages_;
  size_t sweep_size_ = 0;
};

}  // namespace ridgeline::replay
