#pragma once

#include <array>
#include <vector>

#include "base/io/json_cursor.h"

namespace ridgeline::kineto {

/// The members of an event that matter, as text. They may come in any order, so none is interpreted
/// early.
struct Fields {
  std::string_view phase, category, name, pid, tid, ts, dur;
  std::string_view dims, types, strides, values;
  std::string_view correlation, external_id, sequence, device, stream;
  std::string_view grid, block, registers, shared_bytes;
  std::string_view power_w, sm_mhz;
  std::string_view begin_ns, duration_ns;  // of rocprof
  std::string_view bytes, elements_in, elements_out, dtype, collective;
  std::string_view address, allocated, total_allocated, total_reserved, device_type, device_id;
  std::string_view wait_stream, wait_record;
  std::string_view ignored;
};

/// Takes events apart. A profiler writes millions of them from a few dozen patterns, so this learns
/// the text that lies between their values, and then passes over it in one comparison:
///
///     {"ph": "X", "ts": 12, "args": {"stream": 7}}
///     -------- ---------  --------------------- --
class FieldReader {
 public:
  /// The fields are valid until the next call, and mean nothing unless the cursor is good.
  const Fields& read(JsonCursor& json);

 private:
  using Field = std::string_view Fields::*;

  /// The text before a value or, with no field, after the last one. Joints form a tree, in which
  /// each path from the root is a pattern.
  struct Joint {
    std::array<char, 64> text{};
    Field field = nullptr;
    uint16_t size = 0;
    bool opens_string = false;
    uint8_t last_value_size = 0;
    uint16_t next = 0;         // the first that may follow the value; 0 for none
    uint16_t alternative = 0;  // to this one
  };
  struct ObservedField {
    std::string_view text;
    Field field = nullptr;
  };

  bool read_known(JsonCursor& json);
  void read_any(JsonCursor& json);
  void learn();
  void clear();
  void set(Field field, std::string_view value);

  Fields fields_;
  std::vector<Field> filled_;  // few, so that to empty them is quicker than to empty all
  std::vector<Joint> joints_{1};
  std::vector<ObservedField> sightings_;  // of the last event that `read_any` read
};

}  // namespace ridgeline::kineto
