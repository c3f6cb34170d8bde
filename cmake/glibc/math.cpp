// The newer versions of these differ only in dropping System V's way of reporting errors.

#include "shim.h"

#define OF_ONE(Real, name)   \
  FIRST(Real, name, (Real)); \
  SHIM(Real, name, (Real x)) { return first_##name(x); }
#define OF_TWO(Real, name)         \
  FIRST(Real, name, (Real, Real)); \
  SHIM(Real, name, (Real x, Real y)) { return first_##name(x, y); }

OF_ONE(double, exp)
OF_ONE(double, exp2)
OF_ONE(double, log)
OF_ONE(double, log2)
OF_TWO(double, fmod)
OF_TWO(double, hypot)
OF_TWO(double, pow)
OF_TWO(float, fmodf)
OF_TWO(float, hypotf)
