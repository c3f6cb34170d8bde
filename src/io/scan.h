#pragma once

#include <bit>
#include <cstddef>
#include <initializer_list>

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

// NOLINTEND(portability-simd-intrinsics)

/// The first byte that is one of `Wanted`, or zero.
template <char... Wanted>
const char* find(const char* at) {
  for (;; at += kBlockBytes) {
    if (const unsigned hits = matches<'\0', Wanted...>(at)) return at + std::countr_zero(hits);
  }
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
inline const char* end_of_plain_array(const char* /*at*/) { return nullptr; }

#endif

inline bool is_space(char c) { return c == ' ' || c == '\n' || c == '\r' || c == '\t'; }

inline const char* skip_space(const char* at) {
  if (*at == ' ') ++at;
  while (static_cast<unsigned char>(*at) <= ' ' && is_space(*at)) ++at;
  return at;
}

}  // namespace ridgeline::scan
