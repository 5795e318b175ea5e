// What a board says about itself. The limits that it checks and those that it describes come from one place.
#pragma once

#include <stdint.h>

#include "ReflexarcFrames.h"

namespace reflexarc {

const uint8_t MAX_INPUTS = 8;
const uint8_t MAX_SIGNALS = 16;

// A number rounded to three decimals and kept within two million, so that both ends agree on it exactly.
struct Decimal {
  constexpr Decimal(float value)
      : thousandths(value > 2e6f    ? 2000000000L
                    : value < -2e6f ? -2000000000L
                                    : int32_t(value * 1000 + (value < 0 ? -0.5f : 0.5f))) {}
  int32_t thousandths;
};

struct Input {
  const char* name;
  const char* unit;
  Decimal low, high, safe;
};

struct Signal {
  const char* name;
  const char* unit;
  const char* kind;  // "float", "int" or "bool"
};

struct Profile {
  // An input goes safe when no command has come for `timeoutMs`.
  template <unsigned SIGNALS, unsigned INPUTS>
  constexpr Profile(const Signal (&signals)[SIGNALS], const Input (&inputs)[INPUTS], uint16_t hz, uint16_t timeoutMs)
      : signals(signals), inputs(inputs), signalCount(SIGNALS), inputCount(INPUTS), hz(hz), timeoutMs(timeoutMs) {
    static_assert(SIGNALS <= MAX_SIGNALS, "a board has at most 16 signals");
    static_assert(INPUTS <= MAX_INPUTS, "a board has at most 8 inputs");
  }

  void writeJson(FrameWriter& out) const;

  const Signal* signals;
  const Input* inputs;
  uint8_t signalCount, inputCount;
  uint16_t hz, timeoutMs;
};

}  // namespace reflexarc
