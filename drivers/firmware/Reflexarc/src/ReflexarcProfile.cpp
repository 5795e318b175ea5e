#include "ReflexarcProfile.h"

namespace reflexarc {
namespace {

void writeDigits(FrameWriter& out, uint32_t value) {
  if (value >= 10) writeDigits(out, value / 10);
  out.number<char>('0' + value % 10);
}

void writeWhole(FrameWriter& out, const char* before, uint32_t value) {
  out.text(before);
  writeDigits(out, value);
}

void writeDecimal(FrameWriter& out, const char* before, Decimal value) {
  bool isNegative = value.thousandths < 0;
  out.text(before);
  writeWhole(out, isNegative ? "-" : "", isNegative ? -value.thousandths : value.thousandths);
  out.text("e-3");
}

void beginEntry(FrameWriter& out, bool isFirst, const char* name, const char* unit) {
  out.text(isFirst ? "\"" : ",\"");
  out.text(name);
  out.text("\":{\"unit\":\"");
  out.text(unit);
}

}  // namespace

void Profile::writeJson(FrameWriter& out) const {
  writeWhole(out, "{\"max_hz\":", hz);
  writeWhole(out, ",\"watchdog_ms\":", timeoutMs);
  writeWhole(out, ",\"hardware_timeout_ms\":", timeoutMs);
  out.text(",\"state\":{");
  for (uint8_t at = 0; at < signalCount; at++) {
    beginEntry(out, at == 0, signals[at].name, signals[at].unit);
    out.text("\",\"kind\":\"");
    out.text(signals[at].kind);
    out.text("\"}");
  }
  out.text("},\"inputs\":{");
  for (uint8_t at = 0; at < inputCount; at++) {
    beginEntry(out, at == 0, inputs[at].name, inputs[at].unit);
    writeDecimal(out, "\",\"low\":", inputs[at].low);
    writeDecimal(out, ",\"high\":", inputs[at].high);
    writeDecimal(out, ",\"safe\":", inputs[at].safe);
    out.text("}");
  }
  out.text("}}");
}

}  // namespace reflexarc
