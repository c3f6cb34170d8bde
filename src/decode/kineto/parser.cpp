#include "decode/kineto/parser.h"

#include <algorithm>

#include "base/io/json_cursor.h"
#include "decode/kineto/envelope.h"
#include "decode/kineto/event.h"

namespace ridgeline::kineto {
namespace {

using Status = JsonCursor::Status;
constexpr size_t kNowhere = std::string_view::npos;

/// Whether `}` and `,` come just before `at`, white space aside.
bool follows_an_object(std::string_view text, size_t at) {
  for (const char wanted : {',', '}'}) {
    while (at > 0 && scan::is_space(text[at - 1])) --at;
    if (at == 0 || text[--at] != wanted) return false;
  }
  return true;
}

class PieceParser {
 public:
  PieceParser(const Piece& piece, LocalStrings& strings, Batch& batch)
      : piece_(piece), batch_(batch), events_(strings, batch), place_(piece.place) {}

  Parsed run() {
    for (bool advanced = true; advanced;) {
      while (*at() == ',' || scan::is_space(*at())) ++done_;
      if (done_ == piece_.text.size()) break;
      switch (place_) {
        case Place::kStart: advanced = open(); break;
        case Place::kEnvelope: advanced = member(); break;
        case Place::kEvents: advanced = event(); break;
        case Place::kAfter: advanced = after(); break;
        case Place::kLost: done_ = piece_.text.size(); break;
      }
    }
    return {done_, place_};
  }

 private:
  // Each step returns false if it needs more text, and has then changed nothing.

  const char* at() const { return piece_.text.data() + done_; }
  std::string_view rest() const { return piece_.text.substr(done_); }
  uint64_t byte() const { return piece_.first_byte + done_; }
  bool move(size_t bytes, Place place) {
    done_ += bytes;
    place_ = place;
    return true;
  }
  bool move(const JsonCursor& json, Place place) {
    return move(static_cast<size_t>(json.position() - at()), place);
  }

  bool open() {
    if (*at() == '{') return move(1, Place::kEnvelope);
    return move(1, *at() == '[' ? Place::kEvents : Place::kLost);
  }

  /// The closing bracket of the events leads here, whether or not they had an envelope.
  bool after() {
    if (*at() == '}' || *at() == '\0') return move(1, Place::kAfter);
    if (*at() == '"') return move(0, Place::kEnvelope);
    batch_.defects.add(Defect::kBrokenEnvelope, byte());
    return move(0, Place::kLost);
  }

  bool member() {
    if (*at() == '}') return move(1, Place::kAfter);
    for (const auto quotes : {JsonCursor::Quotes::kEscaped, JsonCursor::Quotes::kRaw}) {
      JsonCursor json(rest(), quotes);
      const std::string_view key = json.key();
      if (json.good() && key == "traceEvents" && json.accept('[')) {
        return move(json, Place::kEvents);
      }
      Envelope envelope = batch_.envelope;
      if (json.good()) read_member(json, key, envelope);
      if (json.good() && json.peek() != '}') json.expect(',');
      if (json.status() == Status::kNeedsMore) return false;
      if (!json.good()) continue;
      if (json.bare_values() > 0) batch_.defects.add(Defect::kBareValue, byte());
      batch_.envelope = std::move(envelope);
      return move(json, Place::kEnvelope);
    }
    const size_t events = rest().find("\"traceEvents\"", 1);
    if (events == kNowhere && !piece_.is_last) return false;
    batch_.defects.add(Defect::kBrokenEnvelope, byte());
    return events == kNowhere ? move(0, Place::kLost) : move(events, Place::kEnvelope);
  }

  bool event() {
    if (*at() == ']') return move(1, Place::kAfter);
    if (*at() != '{') return skip_broken_event();
    JsonCursor json(rest());
    events_.read(json, byte());
    if (json.good()) return move(json, Place::kEvents);
    if (json.status() == Status::kNeedsMore && !piece_.is_last) return false;

    JsonCursor raw(rest(), JsonCursor::Quotes::kRaw);
    events_.read(raw, byte());
    if (raw.good()) {
      batch_.defects.add(Defect::kRawQuoteInName, byte());
      return move(raw, Place::kEvents);
    }
    if (raw.status() == Status::kNeedsMore && !piece_.is_last) return false;
    return skip_broken_event(json.status() == Status::kNeedsMore);
  }

  bool skip_broken_event(bool ran_out = false) {
    const std::string_view text = rest();
    size_t next = text.find('{', 1);
    while (next != kNowhere && !follows_an_object(text, next)) next = text.find('{', next + 1);
    if (next == kNowhere) {
      if (!piece_.is_last || ran_out) return false;
      next = std::min(text.rfind(']'), text.size());  // it was the last event
    }
    batch_.defects.add(Defect::kBrokenEvent, byte());
    return move(next, Place::kEvents);
  }

  const Piece& piece_;
  Batch& batch_;
  EventReader events_;
  Place place_;
  size_t done_ = 0;
};

}  // namespace

Parsed parse_piece(const Piece& piece, LocalStrings& strings, Batch& batch) {
  return PieceParser(piece, strings, batch).run();
}

size_t guess_last_event(std::string_view text) {
  for (size_t at = text.rfind('{'); at != kNowhere && at > 0; at = text.rfind('{', at - 1)) {
    if (follows_an_object(text, at)) return at;
  }
  return 0;
}

}  // namespace ridgeline::kineto
