#include "ReflexarcSlots.h"

#include <string.h>

namespace reflexarc {
namespace {

const Slot SLOT_SIGN = 1ULL << 63;
const Slot SLOT_INFINITY = 0x7FFULL << 52;
const uint32_t FLOAT_SIGN = 1UL << 31;
const uint32_t FLOAT_INFINITY = 0xFFUL << 23;
const uint32_t FLOAT_NAN = FLOAT_INFINITY | 1UL << 22;
const uint32_t SMALLEST_FLOAT = 1UL << 23;
const uint8_t EXTRA_BITS = 52 - 23;
const int16_t SLOT_BIAS = 1023;
const Slot BIAS_DIFFERENCE = Slot(SLOT_BIAS - 127) << 52;

uint32_t narrowed(Slot magnitude) {
  if (magnitude > SLOT_INFINITY) return FLOAT_NAN;
  if (magnitude < BIAS_DIFFERENCE + (Slot(SMALLEST_FLOAT) << EXTRA_BITS)) return 0;
  Slot rebiased = magnitude - BIAS_DIFFERENCE;
  Slot isOdd = rebiased >> EXTRA_BITS & 1;  // a tie goes to the even neighbour
  Slot rounded = (rebiased + (1UL << (EXTRA_BITS - 1)) - 1 + isOdd) >> EXTRA_BITS;
  return rounded < FLOAT_INFINITY ? rounded : FLOAT_INFINITY;
}

}  // namespace

Slot slotFromFloat(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  Slot sign = bits & FLOAT_SIGN ? SLOT_SIGN : 0;
  uint32_t magnitude = bits & ~FLOAT_SIGN;
  if (magnitude < SMALLEST_FLOAT) return sign;
  Slot widened = Slot(magnitude) << EXTRA_BITS;
  return sign | (magnitude < FLOAT_INFINITY ? widened + BIAS_DIFFERENCE : widened | SLOT_INFINITY);
}

float floatFromSlot(Slot slot) {
  uint32_t bits = (slot & SLOT_SIGN ? FLOAT_SIGN : 0) | narrowed(slot & ~SLOT_SIGN);
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

Slot slotFromThousandths(int32_t thousandths) {
  if (thousandths == 0) return 0;
  // Scale the quotient to between 2^53 and 2^54: the 53 bits of a float64, and one to round by.
  uint64_t scaled = thousandths < 0 ? -int64_t(thousandths) : thousandths;
  int16_t exponent = 53;
  for (; scaled < 1000ULL << 53; scaled <<= 1) exponent--;
  uint64_t significand = (scaled / 1000 + 1) >> 1;
  // The significand's leading bit adds one to the exponent.
  return (thousandths < 0 ? SLOT_SIGN : 0) | ((Slot(exponent + SLOT_BIAS - 1) << 52) + significand);
}

int64_t rank(Slot slot) {
  int64_t magnitude = slot & ~SLOT_SIGN;
  return slot & SLOT_SIGN ? -magnitude : magnitude;
}

}  // namespace reflexarc
