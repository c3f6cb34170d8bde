#include "base/io/gzip.h"

#include <zlib.h>

#include <algorithm>
#include <array>
#include <new>

namespace ridgeline {

std::string gzipped(std::string_view text) {
  z_stream zlib{};
  if (deflateInit2(&zlib, Z_BEST_SPEED, Z_DEFLATED, MAX_WBITS + 16, 8, Z_DEFAULT_STRATEGY) != Z_OK)
    throw std::bad_alloc();
  std::string packed;
  std::array<char, 1 << 16> buffer{};
  for (int status = Z_OK; status == Z_OK;) {
    const auto given = static_cast<uInt>(std::min<size_t>(text.size(), 1 << 30));
    zlib.next_in = reinterpret_cast<const Bytef*>(text.data());
    zlib.avail_in = given;
    zlib.next_out = reinterpret_cast<Bytef*>(buffer.data());
    zlib.avail_out = buffer.size();
    status = deflate(&zlib, given == text.size() ? Z_FINISH : Z_NO_FLUSH);
    text.remove_prefix(given - zlib.avail_in);
    packed.append(buffer.data(), buffer.size() - zlib.avail_out);
  }
  deflateEnd(&zlib);
  return packed;
}

}  // namespace ridgeline
