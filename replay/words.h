// A description that is compared whole, so that two things are taken as alike only if they are.
#pragma once

#include <cstring>
#include <string_view>
#include <vector>

#include "layout.h"

namespace ridgeline::replay {

using Words = std::vector<uint64_t>;

struct WordsHash {
  size_t operator()(const Words& words) const {
    return std::hash<std::string_view>()(
        {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(uint64_t)});
  }
};

template <typename... Integers>
void append(Words& words, Integers... integers) {
  (words.push_back(static_cast<uint64_t>(integers)), ...);
}

inline void append_bytes(Words& words, const void* data, size_t bytes) {
  append(words, bytes);
  const size_t first = words.size();
  words.resize(first + (bytes + sizeof(uint64_t) - 1) / sizeof(uint64_t));
  std::memcpy(words.data() + first, data, bytes);
}

inline void append_layout(Words& words, const at::Tensor& tensor) {
  append(words, tensor.scalar_type(), tensor.dim(),
         reinterpret_cast<uintptr_t>(address_of(tensor)) % kAlignmentBytes);
  words.insert(words.end(), tensor.sizes().begin(), tensor.sizes().end());
  words.insert(words.end(), tensor.strides().begin(), tensor.strides().end());
}

}  // namespace ridgeline::replay
