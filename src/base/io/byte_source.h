#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "base/io/defects.h"

namespace ridgeline {

class ByteStream;

/// The text of a file, or of stdin ("-"), as UTF-8 with no byte-order mark. Compression (gzip,
/// zstd) and UTF-16 or UTF-32 are recognised by content and undone on the fly.
class ByteSource {
 public:
  explicit ByteSource(const std::string& path);
  ByteSource(const ByteSource&) = delete;
  ByteSource& operator=(const ByteSource&) = delete;
  ~ByteSource();

  /// Fills `buffer`; fewer bytes than that mean the end.
  size_t read(std::span<char> buffer);
  /// The next bytes, which `read` will still return.
  std::string_view peek(size_t bytes);

  /// How much of the stored file has been read, if its size is known.
  std::optional<double> fraction_read() const;
  /// Why the text ended early, if it did.
  std::optional<Defect> damage() const { return state_.damage; }

  struct State {
    uint64_t stored_bytes = 0;
    uint64_t stored_bytes_read = 0;
    std::optional<Defect> damage;
  };

 private:
  State state_;
  std::unique_ptr<ByteStream> stream_;
  uint64_t text_bytes_read_ = 0;
};

}  // namespace ridgeline
