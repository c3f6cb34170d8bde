#pragma once

#include <string>

#include "base/io/json_cursor.h"
#include "decode/kineto/batch.h"

namespace ridgeline::kineto {

/// Reads one object of `traceEvents` into a batch.
class EventReader {
 public:
  EventReader(LocalStrings& strings, Batch& batch) : strings_(strings), batch_(batch) {}

  /// Adds nothing unless the cursor is good afterwards. `byte` is the event's place in the file.
  void read(JsonCursor& json, uint64_t byte);

 private:
  void add_allocation(const Fields& fields);
  void add(const Fields& fields, uint64_t byte);
  void add_host(const Fields& fields, Span span, HostKind kind);
  void add_gpu(const Fields& fields, Span span, GpuKind kind);

  LocalStrings& strings_;
  Batch& batch_;
  std::string packed_inputs_;
};

}  // namespace ridgeline::kineto
