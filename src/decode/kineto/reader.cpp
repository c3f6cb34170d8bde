#include "decode/kineto/reader.h"

#include <fmt/core.h>

#include <condition_variable>
#include <mutex>
#include <thread>

#include "base/io/limits.h"
#include "base/io/scan.h"
#include "base/text.h"
#include "decode/kineto/assembler.h"
#include "decode/kineto/parser.h"
#include "decode/reader.h"
#include "ridgeline/error.h"

namespace ridgeline::kineto {
namespace {

constexpr unsigned kMaxDefaultThreads = 8;
constexpr size_t kMaxLocalStringBytes = size_t{8} << 20;

struct Chunk {
  std::vector<char> buffer;
  Piece piece;
  uint64_t number = 0;
};

class ChunkedRead {
 public:
  ChunkedRead(ByteSource& source, const ReadSettings& settings)
      : source_(source), settings_(settings), assembler_(timeline_, memory_limit_bytes(settings)) {}

  Timeline run() && {
    const unsigned cores = std::clamp(std::thread::hardware_concurrency(), 1U, kMaxDefaultThreads);
    const int threads = settings_.threads > 0 ? settings_.threads : static_cast<int>(cores);
    {
      std::vector<std::jthread> helpers;
      for (int i = 1; i < threads; ++i) helpers.emplace_back([this] { work(); });
      work();
    }
    if (failure_) std::rethrow_exception(failure_);
    finish();
    return std::move(timeline_);
  }

 private:
  void work() noexcept {
    try {
      Chunk chunk;
      LocalStrings strings;
      Batch batch;
      while (cut(chunk)) {
        if (strings.names.bytes() + strings.inputs.bytes() > kMaxLocalStringBytes) strings = {};
        std::optional<Parsed> guess;
        try {
          batch.clear();
          guess = parse_piece(chunk.piece, strings, batch);
        } catch (const Error&) {
          // The chunk may have begun inside a string. If the fault is real, it is met again.
        }
        std::unique_lock lock(append_mutex_);
        turn_.wait(lock, [&] { return appended_ == chunk.number || failure_; });
        if (failure_) return;
        append(chunk.piece, guess, strings, batch);
        ++appended_;
        turn_.notify_all();
      }
    } catch (...) {
      const std::scoped_lock lock(append_mutex_);
      if (!failure_) failure_ = std::current_exception();
      turn_.notify_all();
    }
  }

  bool cut(Chunk& chunk) {
    const std::scoped_lock lock(cut_mutex_);
    if (source_ended_) return false;
    const size_t wanted = settings_.chunk_bytes;
    chunk.buffer.resize(std::max(chunk.buffer.size(), uncut_.size() + wanted + scan::kPadding));
    char* text = chunk.buffer.data();
    const size_t carried = uncut_.copy(text, uncut_.size());
    const size_t size = carried + source_.read({text + carried, wanted});
    source_ended_ = size < carried + wanted;
    const size_t guess = source_ended_ ? 0 : guess_last_event({text, size});
    const size_t kept = guess > 0 ? guess : size;
    uncut_.assign(text + kept, size - kept);
    std::fill_n(text + kept, scan::kPadding, '\0');
    chunk.number = chunks_cut_++;
    const Place place = chunk.number == 0 ? Place::kStart : Place::kEvents;
    chunk.piece = {{text, kept}, bytes_cut_, place, source_ended_};
    bytes_cut_ += kept;
    if (settings_.on_progress) settings_.on_progress(source_.fraction_read());
    return true;
  }

  void append(Piece piece, std::optional<Parsed> parsed, LocalStrings& strings, Batch& batch) {
    std::string joined;
    if (!parsed || !unfinished_.empty() || place_ != piece.place) {
      piece.first_byte -= unfinished_.size();
      unfinished_ += piece.text;
      // Trying again only when the text has doubled keeps one huge event from being quadratic.
      const size_t due_bytes = std::min(2 * last_attempt_bytes_, kLargestEventBytes);
      if (unfinished_.size() < due_bytes && !piece.is_last) return;
      joined = std::move(unfinished_);
      joined.append(scan::kPadding, '\0');
      piece.text = {joined.data(), joined.size() - scan::kPadding};
      piece.place = place_;
      batch.clear();
      parsed = parse_piece(piece, strings, batch);
    }
    assembler_.append(batch, strings);
    place_ = parsed->place;
    unfinished_ = piece.text.substr(parsed->bytes);
    last_attempt_bytes_ = unfinished_.size();
    if (unfinished_.size() >= kLargestEventBytes) {
      throw Error(
          fmt::format("the event or value at byte {} is over the limit of {} MiB. "
                      "Check that this is the profiler's export.",
                      piece.first_byte + parsed->bytes, kLargestEventBytes >> 20));
    }
  }

  void finish() {
    const bool closed = place_ == Place::kAfter || place_ == Place::kLost;
    std::optional<Defect> damage = source_.damage();
    if (!damage && !closed) damage = Defect::kTruncated;
    if (damage) timeline_.defects.add(*damage, bytes_cut_ - unfinished_.size());
    if (!timeline_.host.empty() || !timeline_.gpu.empty() || timeline_.crash) return;
    if (damage) throw Error("it is damaged or cut short before its first event. Copy it again.");
    if (assembler_.records() > 0) {
      throw Error(
          "it has no ops, launches or kernels. Record at least one step with torch.profiler.");
    }
    throw Error("it is JSON, but has no trace events. Give a file from export_chrome_trace().");
  }

  ByteSource& source_;
  const ReadSettings& settings_;

  std::mutex cut_mutex_;  // guards the source and this group
  std::string uncut_;
  uint64_t chunks_cut_ = 0;
  uint64_t bytes_cut_ = 0;
  bool source_ended_ = false;

  std::mutex append_mutex_;  // guards this group
  std::condition_variable turn_;
  uint64_t appended_ = 0;
  Timeline timeline_;
  Assembler assembler_;
  Place place_ = Place::kStart;
  std::string unfinished_;
  size_t last_attempt_bytes_ = 0;
  std::exception_ptr failure_;
};

}  // namespace

Timeline read(ByteSource& source, const ReadSettings& settings) {
  return ChunkedRead(source, settings).run();
}

}  // namespace ridgeline::kineto

namespace ridgeline::readers::kineto {
namespace {

/// A program's output above a table may begin with a bracket too: "[INFO] ...".
bool recognises(const ReaderInput& input) {
  const std::string_view text = trimmed(input.head);
  if (contains(text, "==PROF==") && !contains(text, "\"ph\"")) return false;
  const std::string_view inside = text.starts_with('[') ? trimmed(text.substr(1)) : text;
  return inside.empty() || inside[0] == '{' || inside[0] == ']';
}

std::optional<Timeline> read(const ReaderInput& input) {
  return ridgeline::kineto::read(input.source, input.settings);
}

}  // namespace

const Reader kReader{recognises, read};

}  // namespace ridgeline::readers::kineto
