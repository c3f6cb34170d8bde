#include <cstring>
#include <utility>

#include "report/ranks/digest.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

constexpr std::string_view kMagic = "ridgeline digest 3\n";

/// Walks a digest for reading and writing alike. `copy(address, bytes)` moves plain data either
/// way, and `bound` limits a length that was read.
template <typename Copy>
struct Walker {
  Copy copy;
  size_t bound;

  template <typename... Parts>
  void all(Parts&... parts) {
    (one(parts), ...);
  }

  template <typename T>
  void one(T& part) {
    if constexpr (std::is_trivially_copyable_v<T>) {
      copy(&part, sizeof(part));
    } else if constexpr (std::is_same_v<T, RankDigest>) {
      all(part.path, part.error, part.bound, part.host_fault, part.facts, part.totals.kernels,
          part.totals.kernel_ns, part.totals.spans, part.damage, part.steps, part.calls, part.lines,
          part.outlines);
    } else if constexpr (std::is_same_v<T, RankDigest::Line>) {
      all(part.place, part.step_ms);
    } else if constexpr (std::is_same_v<T, Note>) {
      all(part.id, part.count, part.message);
    } else if constexpr (std::is_same_v<T, Outline>) {
      all(part.stops, part.links);
    } else {
      size_t size = part.size();
      one(size);
      part.resize(std::min(size, bound));
      for (auto& item : part) one(item);
    }
  }
};

}  // namespace

std::string serialise(const RankDigest& digest) {
  std::string bytes(kMagic);
  const auto write = [&](const void* from, size_t size) {
    bytes.append(static_cast<const char*>(from), size);
  };
  RankDigest walked = digest;
  Walker<decltype(write)>{write, SIZE_MAX}.one(walked);
  return bytes;
}

RankDigest deserialise(std::string_view bytes) {
  const auto take = [&](size_t size) {
    if (size > bytes.size())
      throw Error(
          "a rank's summary is cut short. Run the same release of ridgeline on every worker.");
    return std::exchange(bytes, bytes.substr(size)).substr(0, size);
  };
  if (take(kMagic.size()) != kMagic)
    throw Error("a rank's summary is from another release. Run the same one on every worker.");
  const auto read = [&](void* to, size_t size) { std::memcpy(to, take(size).data(), size); };
  RankDigest digest;
  Walker<decltype(read)>{read, bytes.size()}.one(digest);
  return digest;
}

}  // namespace ridgeline
