#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/io/byte_source.h"
#include "decode/read_settings.h"
#include "decode/timeline/timeline.h"

namespace ridgeline {

/// A file that is about to be read, already decompressed and in UTF-8.
struct ReaderInput {
  const std::string& path;
  std::string_view head;  // its first bytes, which `source` still holds
  ByteSource& source;
  const ReadSettings& settings;
};

/// One format. Each is defined in its own file, and listed in readers.def.
struct Reader {
  bool (*recognises)(const ReaderInput& input);
  /// Nothing if it turns out not to be this format after all. Throws `Error` if it is unusable.
  std::optional<Timeline> (*read)(const ReaderInput& input);
};

#define READER(name)           \
  namespace readers::name {    \
  extern const Reader kReader; \
  }
#include "decode/readers.def"
#undef READER

}  // namespace ridgeline
