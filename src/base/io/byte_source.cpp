#include "base/io/byte_source.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>
#include <zstd.h>

#include <cstring>
#include <system_error>

#include "base/io/limits.h"
#include "base/text.h"
#include "ridgeline/error.h"

namespace ridgeline {

using namespace std::string_view_literals;

/// One stage of decoding, with look-ahead.
class ByteStream {
 public:
  virtual ~ByteStream() = default;

  size_t read(std::span<char> buffer) {
    size_t filled = ahead_.copy(buffer.data(), buffer.size(), taken_);
    taken_ += filled;
    while (filled < buffer.size() && !ended_) {
      const size_t got = produce(buffer.subspan(filled));
      ended_ = got == 0;
      filled += got;
    }
    return filled;
  }

  /// At least `bytes` unread bytes, unless the stream ends first.
  std::string_view peek(size_t bytes) {
    if (ahead_.size() - taken_ < bytes) {
      std::string more(std::max(bytes, kLookAheadBytes), '\0');
      more.resize(read(more));
      ahead_ = std::move(more);
      taken_ = 0;
    }
    return std::string_view(ahead_).substr(taken_);
  }
  void skip(size_t peeked_bytes) { taken_ += peeked_bytes; }

 private:
  static constexpr size_t kLookAheadBytes = size_t{64} << 10;
  /// Some bytes, or none at the end.
  virtual size_t produce(std::span<char> buffer) = 0;

  std::string ahead_;
  size_t taken_ = 0;
  bool ended_ = false;
};

namespace {

using StreamPtr = std::unique_ptr<ByteStream>;
constexpr auto kGzipMagic = "\x1f\x8b"sv;

[[noreturn]] void fail_with_errno(std::string_view action) {
  throw Error(fmt::format("cannot {} it: {}. Check the path and its permissions.", action,
                          std::generic_category().message(errno)));
}

class FileStream final : public ByteStream {
 public:
  FileStream(const std::string& path, ByteSource::State& state)
      : descriptor_(path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC)),
        state_(state) {
    if (descriptor_ < 0) fail_with_errno("open");
    struct stat facts {};
    if (fstat(descriptor_, &facts) == 0) state.stored_bytes = static_cast<uint64_t>(facts.st_size);
  }
  ~FileStream() override { close(descriptor_); }

 private:
  size_t produce(std::span<char> buffer) override {
    ssize_t got = 0;
    while ((got = ::read(descriptor_, buffer.data(), buffer.size())) < 0) {
      if (errno != EINTR) fail_with_errno("read");
    }
    state_.stored_bytes_read += static_cast<uint64_t>(got);
    return static_cast<size_t>(got);
  }

  int descriptor_;
  ByteSource::State& state_;
};

class GzipStream final : public ByteStream {
 public:
  GzipStream(StreamPtr source, ByteSource::State& state)
      : source_(std::move(source)), state_(state) {
    if (inflateInit2(&zlib_, MAX_WBITS + 16) != Z_OK) throw std::bad_alloc();
  }
  ~GzipStream() override { inflateEnd(&zlib_); }

 private:
  size_t produce(std::span<char> buffer) override {
    const auto room = static_cast<uInt>(std::min<size_t>(buffer.size(), UINT_MAX));
    zlib_.next_out = reinterpret_cast<Bytef*>(buffer.data());
    zlib_.avail_out = room;
    while (zlib_.avail_out == room && !state_.damage) {
      // Members may follow one another; whatever else follows is padding.
      if (between_members_ && !source_->peek(2).starts_with(kGzipMagic)) break;
      const std::string_view input = source_->peek(1);
      zlib_.next_in = reinterpret_cast<const Bytef*>(input.data());
      zlib_.avail_in = static_cast<uInt>(input.size());
      const int status = inflate(&zlib_, Z_NO_FLUSH);
      source_->skip(input.size() - zlib_.avail_in);
      between_members_ = status == Z_STREAM_END;
      if (between_members_) {
        inflateReset(&zlib_);
      } else if (status != Z_OK) {
        state_.damage = input.empty() ? Defect::kTruncated : Defect::kCorruptCompression;
      }
    }
    return room - zlib_.avail_out;
  }

  StreamPtr source_;
  ByteSource::State& state_;
  z_stream zlib_{};
  bool between_members_ = false;
};

class ZstdStream final : public ByteStream {
 public:
  ZstdStream(StreamPtr source, ByteSource::State& state)
      : source_(std::move(source)), state_(state), zstd_(ZSTD_createDCtx(), ZSTD_freeDCtx) {
    if (!zstd_) throw std::bad_alloc();
    ZSTD_DCtx_setParameter(zstd_.get(), ZSTD_d_windowLogMax, 31);  // for `zstd --long=31`
  }

 private:
  size_t produce(std::span<char> buffer) override {
    ZSTD_outBuffer out{buffer.data(), buffer.size(), 0};
    while (out.pos == 0 && !state_.damage) {
      const std::string_view input = source_->peek(1);
      if (input.empty() && between_frames_) break;
      ZSTD_inBuffer in{input.data(), input.size(), 0};
      const size_t status = ZSTD_decompressStream(zstd_.get(), &out, &in);
      source_->skip(in.pos);
      between_frames_ = status == 0;
      if (ZSTD_isError(status) != 0) {
        state_.damage = Defect::kCorruptCompression;
      } else if (input.empty() && out.pos == 0 && !between_frames_) {
        state_.damage = Defect::kTruncated;
      }
    }
    return out.pos;
  }

  StreamPtr source_;
  ByteSource::State& state_;
  std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> zstd_;
  bool between_frames_ = false;
};

/// UTF-16 or UTF-32 to UTF-8. Not iconv, whose tables a minimal server may lack.
class WideTextStream final : public ByteStream {
 public:
  WideTextStream(StreamPtr source, size_t unit_bytes, bool big_endian)
      : source_(std::move(source)), unit_bytes_(unit_bytes), big_endian_(big_endian) {}

 private:
  char32_t unit(std::string_view input) const {
    char32_t value = 0;
    for (size_t i = 0; i < unit_bytes_; ++i) {
      value = value << 8 | static_cast<unsigned char>(input[big_endian_ ? i : unit_bytes_ - 1 - i]);
    }
    return value;
  }

  size_t produce(std::span<char> buffer) override {
    while (decoded_.size() < buffer.size()) {
      const std::string_view input = source_->peek(4);
      if (input.size() < unit_bytes_) break;
      char32_t code = unit(input);
      source_->skip(unit_bytes_);
      const bool is_pair = unit_bytes_ == 2 && code >> 10 == 0x36 && input.size() >= 4 &&
                           unit(input.substr(2)) >> 10 == 0x37;
      if (is_pair) {
        code = 0x10000 + ((code & 0x3FF) << 10) + (unit(input.substr(2)) & 0x3FF);
        source_->skip(2);
      }
      append_utf8(decoded_, code > 0x10FFFF ? 0xFFFD : code);
    }
    const size_t given = decoded_.copy(buffer.data(), buffer.size());
    decoded_.erase(0, given);
    return given;
  }

  StreamPtr source_;
  size_t unit_bytes_;
  bool big_endian_;
  std::string decoded_;
};

StreamPtr decompressed(StreamPtr stream, ByteSource::State& state) {
  // Twice, since a download or a script often compresses what was compressed already.
  for (int layer = 0; layer < 2; ++layer) {
    const std::string_view head = stream->peek(4);
    const bool skippable_frame = head.size() >= 4 && head.substr(1, 3) == "\x2a\x4d\x18";
    if (head.starts_with(kGzipMagic)) {
      stream = std::make_unique<GzipStream>(std::move(stream), state);
    } else if (head.starts_with("\x28\xb5\x2f\xfd") || skippable_frame) {
      stream = std::make_unique<ZstdStream>(std::move(stream), state);
    }
  }
  return stream;
}

StreamPtr as_utf8(StreamPtr stream) {
  const std::string_view head = stream->peek(4);
  if (head.size() >= 4) {
    // JSON opens with ASCII, so the zero bytes tell the encoding even with no mark.
    const auto zero = [&](size_t i) { return head[i] == '\0'; };
    const bool little = head.starts_with("\xff\xfe") || (!zero(0) && zero(1) && zero(3));
    const bool big = head.starts_with("\xfe\xff") || (zero(0) && !zero(3));
    if (little || big) {
      const bool wide = little ? zero(2) && zero(3) : zero(0) && zero(1);
      stream = std::make_unique<WideTextStream>(std::move(stream), wide ? 4 : 2, big);
    }
  }
  if (stream->peek(3).starts_with("\xef\xbb\xbf")) stream->skip(3);
  return stream;
}

}  // namespace

ByteSource::ByteSource(const std::string& path)
    : stream_(as_utf8(decompressed(std::make_unique<FileStream>(path, state_), state_))) {}

ByteSource::~ByteSource() = default;

size_t ByteSource::read(std::span<char> buffer) {
  const size_t got = stream_->read(buffer);
  text_bytes_read_ += got;
  if (text_bytes_read_ > kFreeExpansionBytes + kMaxExpansion * state_.stored_bytes_read) {
    throw Error(fmt::format(
        "it expands more than {} times, which no real trace does. If it is one, unpack it first.",
        kMaxExpansion));
  }
  return got;
}

std::string_view ByteSource::peek(size_t bytes) { return stream_->peek(bytes).substr(0, bytes); }

std::optional<double> ByteSource::fraction_read() const {
  if (state_.stored_bytes == 0) return std::nullopt;
  return static_cast<double>(state_.stored_bytes_read) / static_cast<double>(state_.stored_bytes);
}

}  // namespace ridgeline
