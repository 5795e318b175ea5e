// Values travel as float64, which an AVR does not have, so a slot is handled as its 64 bits.
#pragma once

#include <stdint.h>

namespace reflexarc {

typedef uint64_t Slot;

// NaN and infinity stay what they are. Magnitudes below 1e-38 become zero, both ways.
Slot slotFromFloat(float value);
float floatFromSlot(Slot slot);

// The float64 nearest to `thousandths / 1000`: what the run gets when it reads that decimal in the profile.
Slot slotFromThousandths(int32_t thousandths);

// Integers in the same order as the slots' values, with NaN beyond infinity. They compare with no rounding.
int64_t rank(Slot slot);

}  // namespace reflexarc
