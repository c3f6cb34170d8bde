#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <string_view>

#if defined(__SSE2__) && !defined(RIDGELINE_PORTABLE)
#include <emmintrin.h>
#define RIDGELINE_SSE2
#endif

/// The byte searches that the JSON reader spends its time in. Each needs its text to end in
/// `kPadding` zero bytes, stops at a zero byte, and so checks no bounds.
namespace ridgeline::scan {

inline constexpr size_t kPadding = 32;

template <char... Wanted>
const char* find_portable(const char* at) {
  while (*at != '\0' && ((*at != Wanted) && ...)) ++at;
  return at;
}

#ifdef RIDGELINE_SSE2
// NOLINTBEGIN(portability-simd-intrinsics)

inline constexpr size_t kBlockBytes = sizeof(__m128i);

/// A bit for each byte of the block at `at` that is one of `Wanted`.
template <char... Wanted>
unsigned matches(const char* at) {
  const __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(at));
  __m128i hits = _mm_setzero_si128();
  ((hits = _mm_or_si128(hits, _mm_cmpeq_epi8(bytes, _mm_set1_epi8(Wanted)))), ...);
  return static_cast<unsigned>(_mm_movemask_epi8(hits));
}

/// Whether `word` stands at `at`. It has no zero byte, and can be read in whole blocks.
inline bool starts_with(const char* at, std::string_view word) {
  for (size_t done = 0;; done += kBlockBytes) {
    const auto block = [done](const char* text) {
      return _mm_loadu_si128(reinterpret_cast<const __m128i*>(text + done));
    };
    const auto equal =
        static_cast<unsigned>(_mm_movemask_epi8(_mm_cmpeq_epi8(block(at), block(word.data()))));
    if (word.size() - done <= kBlockBytes)
      return (~equal & ((1U << (word.size() - done)) - 1)) == 0;
    if (equal != 0xFFFF) return false;
  }
}

/// A bit for each byte of the block at `at` that is neither a digit nor a point.
inline unsigned non_decimals(const char* at) {
  const __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(at));
  // This moves the digits to the bottom of the signed range.
  const __m128i moved = _mm_add_epi8(bytes, _mm_set1_epi8(0x80 - '0'));
  const __m128i inside = _mm_or_si128(_mm_cmplt_epi8(moved, _mm_set1_epi8(10 - 0x80)),
                                      _mm_cmpeq_epi8(bytes, _mm_set1_epi8('.')));
  return static_cast<uint16_t>(~_mm_movemask_epi8(inside));
}

// NOLINTEND(portability-simd-intrinsics)

/// The first byte that is one of `Wanted`, or zero.
template <char... Wanted>
const char* find(const char* at) {
  for (;; at += kBlockBytes) {
    if (const unsigned hits = matches<'\0', Wanted...>(at)) return at + std::countr_zero(hits);
  }
}

/// The first byte that `Stops` marks. If it is at `likely`, which is under `kPadding`, the
/// processor can run on from there while it is still checking.
template <auto Stops>
const char* find_likely(const char* at, unsigned likely) {
  const unsigned stops = Stops(at) | Stops(at + kBlockBytes) << kBlockBytes;
  if ((stops & -stops) == 1U << likely) return at + likely;
  for (;; at += kBlockBytes) {
    if (const unsigned hits = Stops(at)) return at + std::countr_zero(hits);
  }
}

/// The first quote, backslash or zero.
inline const char* end_of_plain_string(const char* at, unsigned likely) {
  return find_likely<matches<'\0', '"', '\\'>>(at, likely);
}
/// The first byte that is neither a digit nor a point.
inline const char* end_of_decimal(const char* at, unsigned likely) {
  return find_likely<non_decimals>(at, likely);
}

/// The end of the array at `at`, if it is shallow and has no escapes or objects, as shapes are.
/// Otherwise null, and the caller must walk it.
inline const char* end_of_plain_array(const char* at) {
  constexpr int kShallow = 8;
  int depth = 0;
  unsigned carried = 0;  // all ones inside a string
  for (;; at += kBlockBytes) {
    unsigned quoted = matches<'"'>(at);
    for (const unsigned shift : {1U, 2U, 4U, 8U}) quoted ^= quoted << shift;
    quoted ^= carried;
    carried = 0U - (quoted >> (kBlockBytes - 1) & 1U);
    const unsigned trouble = matches<'\0', '\\', '{', '}'>(at);
    const unsigned before_trouble = (trouble - 1) & ~trouble;
    const unsigned opening = matches<'['>(at);
    unsigned brackets = (opening | matches<']'>(at)) & ~quoted & before_trouble;
    for (; brackets != 0; brackets &= brackets - 1) {
      const int place = std::countr_zero(brackets);
      depth += static_cast<int>(opening >> place & 1U) * 2 - 1;
      if (depth == 0) return at + place + 1;
    }
    if (trouble != 0 || depth > kShallow) return nullptr;
  }
}

#else

template <char... Wanted>
const char* find(const char* at) {
  return find_portable<Wanted...>(at);
}
inline bool starts_with(const char* at, std::string_view word) {
  return std::strncmp(at, word.data(), word.size()) == 0;
}
inline const char* end_of_plain_string(const char* at, unsigned /*likely*/) {
  return find_portable<'"', '\\'>(at);
}
inline const char* end_of_decimal(const char* at, unsigned /*likely*/) {
  return at + std::strspn(at, "0123456789.");
}
inline const char* end_of_plain_array(const char* /*at*/) { return nullptr; }

#endif

inline bool is_space(char c) { return c == ' ' || c == '\n' || c == '\r' || c == '\t'; }

inline const char* skip_space(const char* at) {
  if (*at == ' ') ++at;
  while (static_cast<unsigned char>(*at) <= ' ' && is_space(*at)) ++at;
  return at;
}

/// The value of from one to eight digits, worked out side by side in one word; or else -1.
inline int64_t short_number(std::string_view digits) {
  static_assert(std::endian::native == std::endian::little);
  constexpr uint64_t kEachByte = 0x0101010101010101;
  uint64_t word = 0;
  std::memcpy(&word, digits.data(), sizeof word);
  word = (word ^ '0' * kEachByte) << 8 * (sizeof word - digits.size());
  if (((word | (word + 6 * kEachByte)) & 0xF0 * kEachByte) != 0) return -1;
  word = (word * 10 + (word >> 8)) & 0x00FF00FF00FF00FF;
  word = (word * 100 + (word >> 16)) & 0x0000FFFF0000FFFF;
  return static_cast<uint32_t>(word * 10'000 + (word >> 32));
}

/// The value of from one to sixteen digits. For any other text it is -1, which is quicker to
/// return than an optional.
inline int64_t whole_number(std::string_view digits) {
  constexpr size_t kShort = 8;
  if (digits.empty() || digits.size() > 2 * kShort) return -1;
  if (digits.size() <= kShort) return short_number(digits);
  const size_t split = digits.size() - kShort;
  const int64_t high = short_number({digits.data(), split});
  const int64_t low = short_number({digits.data() + split, kShort});
  return high < 0 || low < 0 ? -1 : high * 100'000'000 + low;
}

}  // namespace ridgeline::scan
