// From 2.38 the headers send these to versions that also read the prefix "0b", which nothing here
// writes.

#include <cstdarg>

#include "shim.h"

#define INTEGER_FROM(Integer, name)                                          \
  FIRST(Integer, name, (const char*, char**, int));                          \
  SHIM(Integer, __isoc23_##name, (const char* text, char** end, int base)) { \
    return first_##name(text, end, base);                                    \
  }

INTEGER_FROM(long, strtol)
INTEGER_FROM(long long, strtoll)
INTEGER_FROM(unsigned long, strtoul)
INTEGER_FROM(unsigned long long, strtoull)

int c99_vsscanf(const char* text, const char* format, va_list places) asm("__isoc99_vsscanf");

SHIM(int, __isoc23_sscanf, (const char* text, const char* format, ...)) {
  va_list places;
  va_start(places, format);
  const int count = c99_vsscanf(text, format, places);
  va_end(places);
  return count;
}
