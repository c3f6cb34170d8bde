#include "base/string_table.h"

#include <utility>

namespace ridgeline {

StringTable::StringTable() : slots_(1024) { intern(""); }

StringId StringTable::intern(std::string_view text) {
  const auto hash = static_cast<uint32_t>(std::hash<std::string_view>{}(text));
  const size_t mask = slots_.size() - 1;
  size_t at = hash & mask;
  for (; slots_[at].text != nullptr; at = (at + 1) & mask) {
    if (slots_[at].hash == hash && *slots_[at].text == text) return slots_[at].id;
  }
  const StringId id = size();
  slots_[at] = {&strings_.emplace_back(text), hash, id};
  bytes_ += text.size() + sizeof(std::string) + 2 * sizeof(Slot);
  if (strings_.size() * 2 > slots_.size()) grow();
  return id;
}

void StringTable::grow() {
  const std::vector<Slot> old = std::exchange(slots_, std::vector<Slot>(slots_.size() * 2));
  const size_t mask = slots_.size() - 1;
  for (const Slot& slot : old) {
    if (slot.text == nullptr) continue;
    size_t at = slot.hash & mask;
    while (slots_[at].text != nullptr) at = (at + 1) & mask;
    slots_[at] = slot;
  }
}

}  // namespace ridgeline
