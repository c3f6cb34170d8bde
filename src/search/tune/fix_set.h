#pragma once

#include <bitset>
#include <functional>
#include <string>
#include <vector>

#include "predict/fixes/fix.h"

namespace ridgeline {

class FixSet {
 public:
  FixSet() = default;
  FixSet(const Fix* fix) { bits_.set(fix->order()); }  // NOLINT(google-explicit-constructor)
  /// All that have an applier.
  static FixSet applicable() { return FixSet(~Bits()).where(&Fix::has_applier); }

  FixSet operator+(FixSet other) const { return FixSet(bits_ | other.bits_); }
  FixSet operator-(FixSet other) const { return FixSet(bits_ & ~other.bits_); }
  bool operator==(const FixSet&) const = default;
  bool has(FixSet other) const { return (other - *this).empty(); }
  bool empty() const { return bits_.none(); }
  size_t size() const { return bits_.count(); }

  template <typename Test>
  FixSet where(Test test) const {
    FixSet chosen;
    for (const Fix* fix : fixes()) chosen.bits_[fix->order()] = std::invoke(test, fix);
    return chosen;
  }
  FixSet with(Trait trait) const {
    return where([trait](const Fix* fix) { return fix->rules().trait == trait; });
  }

  /// In the order of `all_fixes`.
  std::vector<const Fix*> fixes() const {
    std::vector<const Fix*> found;
    for (const Fix* fix : all_fixes()) {
      if (bits_[fix->order()]) found.push_back(fix);
    }
    return found;
  }
  /// With the amounts that suit this host.
  std::vector<FixChoice> choices() const {
    std::vector<FixChoice> found;
    for (const Fix* fix : fixes())
      found.push_back({fix, fix->amount_for_this_host ? fix->amount_for_this_host() : 0});
    return found;
  }
  /// As `--apply` takes them.
  std::vector<std::string> words() const { return words_for(choices()); }

 private:
  using Bits = std::bitset<64>;
  explicit FixSet(Bits bits) : bits_(bits) {}

  Bits bits_;
};

}  // namespace ridgeline
