#pragma once

#include <map>

#include "decode/kineto/batch.h"

namespace ridgeline::kineto {

/// Appends batches to a timeline. Given them in file order, it numbers threads and streams by
/// first use, however the file was cut.
class Assembler {
 public:
  Assembler(Timeline& timeline, size_t memory_limit_bytes)
      : timeline_(timeline), memory_limit_bytes_(memory_limit_bytes) {}

  void append(const Batch& batch, LocalStrings& strings);
  uint64_t records() const { return records_; }

 private:
  /// Numbers tracks densely. Runs of events share one, so the last answer is kept.
  class TrackNumbers {
   public:
    uint16_t number(const Track& track);
    size_t size() const { return numbers_.size(); }

   private:
    std::map<Track, uint16_t> numbers_;
    std::optional<std::pair<Track, uint16_t>> last_;
  };

  StringId enter_name(StringId local, LocalStrings& strings);

  Timeline& timeline_;
  size_t memory_limit_bytes_;
  TrackNumbers threads_;
  TrackNumbers streams_;
  uint64_t records_ = 0;
};

}  // namespace ridgeline::kineto
