#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace ridgeline {

/// What PyTorch's allocator held on one GPU when it was asked, and how it came to that.
struct MemorySnapshot {
  /// A Python stack that allocates. The first stands for those that were not recorded.
  struct Stack {
    enum class Use : uint8_t { kOther, kWeights, kOptimizer, kActivations };
    std::string function;  // the innermost
    std::string source;    // the user's innermost line
    Use use = Use::kOther;
  };
  struct Block {
    int64_t address = 0;
    double bytes = 0;  // negative where the history frees it
    uint32_t stack = 0;
  };

  std::vector<Stack> stacks{1};
  std::vector<Block> history;  // it may lack its beginning
  std::vector<Block> live;     // at the end
  double reserved_bytes = 0;   // likewise
  double refused_bytes = 0;    // the last request that ran out of memory
};

}  // namespace ridgeline
