#include "decode/snapshot/pickle.h"

#include "ridgeline/error.h"

namespace ridgeline {
namespace {

/// Those that protocols 2 to 5 use for plain data, as pickletools names them.
enum class Opcode : uint8_t {
  kMark = '(',
  kEmptyTuple = ')',
  kStop = '.',
  kBinBytes = 'B',
  kShortBinBytes = 'C',
  kBinFloat = 'G',
  kBinInt = 'J',
  kBinInt1 = 'K',
  kBinInt2 = 'M',
  kPythonNone = 'N',
  kBinUnicode = 'X',
  kEmptyList = ']',
  kAppend = 'a',
  kAppends = 'e',
  kBinGet = 'h',
  kLongBinGet = 'j',
  kBinPut = 'q',
  kLongBinPut = 'r',
  kSetItem = 's',
  kTuple = 't',
  kSetItems = 'u',
  kEmptyDict = '}',
  kProto = 0x80,
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kNewTrue = 0x88,
  kNewFalse = 0x89,
  kLong1 = 0x8A,
  kShortBinUnicode = 0x8C,
  kMemoize = 0x94,
  kFrame = 0x95,
};

void require_intact(bool holds) {
  if (!holds) throw Error("it is a pickle that is cut short or damaged. Copy it again.");
}

}  // namespace

Pickle::Pickle(std::string_view bytes, size_t max_memory_bytes)
    : rest_(bytes), max_values_(std::min<size_t>(max_memory_bytes / sizeof(Value), UINT32_MAX)) {
  while (step()) {
  }
  require_intact(!stack_.empty());
}

std::span<const Pickle::Id> Pickle::items(Id id) const {
  return values_[id].is_dictionary ? std::span<const Id>() : values_[id].items;
}

std::span<const Pickle::Id> Pickle::members(Id id) const {
  return values_[id].is_dictionary ? values_[id].items : std::span<const Id>();
}

Pickle::Id Pickle::member(Id dictionary, std::string_view key) const {
  const Value& value = values_[dictionary];
  for (size_t i = 0; value.is_dictionary && i + 1 < value.items.size(); i += 2) {
    if (text(value.items[i]) == key) return value.items[i + 1];
  }
  return kNothing;
}

bool Pickle::step() {
  switch (static_cast<Opcode>(take_unsigned(1))) {
    case Opcode::kStop: return false;
    case Opcode::kProto: take(1); break;
    case Opcode::kFrame: take(8); break;
    case Opcode::kMark: marks_.push_back(stack_.size()); break;

    case Opcode::kBinFloat: take(8); [[fallthrough]];
    case Opcode::kPythonNone:
    case Opcode::kNewFalse:
    case Opcode::kEmptyTuple:
    case Opcode::kEmptyList: push({}); break;
    case Opcode::kEmptyDict: push({.is_dictionary = true}); break;
    case Opcode::kNewTrue: push({1}); break;
    case Opcode::kBinInt1: push({static_cast<int64_t>(take_unsigned(1))}); break;
    case Opcode::kBinInt2: push({static_cast<int64_t>(take_unsigned(2))}); break;
    case Opcode::kBinInt: push({take_signed(4)}); break;
    case Opcode::kLong1: push({take_signed(take_unsigned(1))}); break;
    case Opcode::kShortBinBytes:
    case Opcode::kShortBinUnicode: push({.text = take(take_unsigned(1))}); break;
    case Opcode::kBinBytes:
    case Opcode::kBinUnicode: push({.text = take(take_unsigned(4))}); break;

    case Opcode::kTuple1: push({.items = pop(1)}); break;
    case Opcode::kTuple2: push({.items = pop(2)}); break;
    case Opcode::kTuple3: push({.items = pop(3)}); break;
    case Opcode::kTuple: push({.items = pop_to_mark()}); break;
    case Opcode::kAppend: extend(pop(1)); break;
    case Opcode::kSetItem: extend(pop(2)); break;
    case Opcode::kAppends:
    case Opcode::kSetItems: extend(pop_to_mark()); break;

    case Opcode::kMemoize: remember(memo_.size()); break;
    case Opcode::kBinPut: remember(take_unsigned(1)); break;
    case Opcode::kLongBinPut: remember(take_unsigned(4)); break;
    case Opcode::kBinGet: recall(take_unsigned(1)); break;
    case Opcode::kLongBinGet: recall(take_unsigned(4)); break;
    default:
      throw Error(
          "it is a pickle of Python objects, which ridgeline never loads. Give a memory snapshot "
          "from torch.cuda.memory._dump_snapshot().");
  }
  return true;
}

std::string_view Pickle::take(uint64_t bytes) {
  require_intact(bytes <= rest_.size());
  const std::string_view taken = rest_.substr(0, bytes);
  rest_.remove_prefix(bytes);
  return taken;
}

uint64_t Pickle::take_unsigned(uint64_t bytes) {
  const std::string_view digits = take(bytes).substr(0, sizeof(uint64_t));
  uint64_t value = 0;
  for (size_t i = 0; i < digits.size(); ++i)
    value |= uint64_t{static_cast<uint8_t>(digits[i])} << (8 * i);
  return value;
}

int64_t Pickle::take_signed(uint64_t bytes) {
  const uint64_t value = take_unsigned(bytes);
  const uint64_t spare_bits = bytes == 0 || bytes >= sizeof(value) ? 0 : 64 - 8 * bytes;
  return static_cast<int64_t>(value << spare_bits) >> spare_bits;
}

void Pickle::push(Value value) {
  if (values_.size() >= max_values_)
    throw Error("it is a pickle that needs more memory than the limit. Raise --max-memory.");
  stack_.push_back(static_cast<Id>(values_.size()));
  values_.push_back(std::move(value));
}

std::vector<Pickle::Id> Pickle::pop(size_t count) {
  require_intact(count <= stack_.size());
  std::vector<Id> popped(stack_.end() - static_cast<std::ptrdiff_t>(count), stack_.end());
  stack_.resize(stack_.size() - count);
  return popped;
}

std::vector<Pickle::Id> Pickle::pop_to_mark() {
  require_intact(!marks_.empty() && marks_.back() <= stack_.size());
  const size_t count = stack_.size() - marks_.back();
  marks_.pop_back();
  return pop(count);
}

void Pickle::extend(const std::vector<Id>& items) {
  require_intact(!stack_.empty());
  std::vector<Id>& own = values_[stack_.back()].items;
  own.insert(own.end(), items.begin(), items.end());
}

void Pickle::remember(uint64_t slot) {
  require_intact(!stack_.empty() && slot <= memo_.size());
  memo_.resize(std::max<size_t>(memo_.size(), slot + 1));
  memo_[slot] = stack_.back();
}

void Pickle::recall(uint64_t slot) {
  require_intact(slot < memo_.size());
  stack_.push_back(memo_[slot]);
}

}  // namespace ridgeline
