#include "Reflexarc.h"

#include <string.h>

namespace reflexarc {
namespace {

const uint8_t VERSION = 1;

enum Kind : uint8_t { STATE = 1, COMMAND, READ, HELLO, PROFILE, BYE, HALT, RESET, FAULT };

struct Head {
  uint8_t version, kind;
  uint16_t connection;
  uint32_t number;
};

struct CommandHead {
  Head head;
  uint32_t stamp;
  uint16_t trips, action;
};

const uint8_t BYTES_PER_INPUT = sizeof(Slot) + sizeof(uint32_t);
static_assert(sizeof(CommandHead) + MAX_INPUTS * BYTES_PER_INPUT <= FrameReader::LONGEST_FRAME, "a command must fit");

uint16_t periodMs(const Profile& profile) {
  return profile.hz > 0 && profile.hz < 1000 ? (1000 + profile.hz - 1) / profile.hz : 1;
}

}  // namespace

void Device::begin() {
  for (uint8_t at = 0; at < profile_.inputCount; at++) {
    const Input& input = profile_.inputs[at];
    bounds_[at].low = rank(slotFromThousandths(input.low.thousandths));
    bounds_[at].high = rank(slotFromThousandths(input.high.thousandths));
    bounds_[at].safe = slotFromThousandths(input.safe.thousandths);
  }
  goSafe();
}

void Device::receive(uint8_t byte, uint32_t nowMs) {
  checkTimeout(nowMs);  // here too, so that a flood of bytes cannot put it off
  uint8_t size = in_.feed(byte);
  if (size >= sizeof(Head)) onFrame(in_.frame(), size, nowMs);
}

void Device::update(uint32_t nowMs) {
  checkTimeout(nowMs);
  uint16_t period = periodMs(profile_);
  if (!isStateWanted_ || nowMs - lastPeriodMs_ < period) return;
  uint32_t passed = (nowMs - lastPeriodMs_) / period;  // missed periods are counted, never caught up
  lastPeriodMs_ += passed * period;
  periods_ += passed;
  isStateWanted_ = nowMs - streamStartMs_ < streamLengthMs_;
  if (!isStateWanted_) streamLengthMs_ = 0;
  sendState(nowMs);
}

void Device::onFrame(const uint8_t* frame, uint8_t size, uint32_t nowMs) {
  Head head;
  memcpy(&head, frame, sizeof head);
  bool isOurs = connection_ != 0 && head.connection == connection_;
  if (head.version != VERSION) {
    beginFrame(FAULT, 0, 0);
    out_.text("its firmware speaks protocol version 1");
    out_.end();
  } else if (head.kind == HELLO) {
    if (!isOurs) connect(head.connection, nowMs);
    beginFrame(PROFILE, connection_, isHalted_);
    profile_.writeJson(out_);
    out_.end();
  } else if (head.kind == HALT) {
    isHalted_ = true;
    trip();
  } else if (head.kind == BYE && (isOurs || head.connection == 0)) {
    connect(0, nowMs);
  } else if (head.kind == COMMAND && isOurs) {
    onCommand(frame, size, nowMs);
  } else if (head.kind == READ && isOurs) {
    streamStartMs_ = nowMs;
    streamLengthMs_ = head.number;
    askForState(nowMs);
  } else if (head.kind == RESET && isOurs) {
    isHalted_ = false;
  }
}

void Device::onCommand(const uint8_t* frame, uint8_t size, uint32_t nowMs) {
  const uint8_t count = profile_.inputCount;
  if (size != sizeof(CommandHead) + count * BYTES_PER_INPUT) return;
  CommandHead command;
  Slot values[MAX_INPUTS];
  uint32_t owners[MAX_INPUTS];
  memcpy(&command, frame, sizeof command);
  memcpy(values, frame + sizeof command, count * sizeof *values);
  memcpy(owners, frame + sizeof command + count * sizeof *values, count * sizeof *owners);

  bool drives = false;
  for (uint8_t at = 0; at < count; at++) drives |= owners[at] != 0;
  int32_t ahead = command.head.number - receipts_.received;
  bool isLate = nowMs - command.stamp > nowMs - oldestStampMs_;
  if (ahead <= 0 || (drives && (isLate || isHalted_ || command.trips != receipts_.trips))) return;

  if (refuses(values, owners)) {
    goSafe();
  } else {
    apply(values, owners);
  }
  receipts_.received = command.head.number;
  receipts_.lost += ahead - 1;
  lastCommandMs_ = nowMs;
}

// Judged before any rounding, so a value just past a limit is past it.
bool Device::refuses(const Slot* values, const uint32_t* owners) {
  for (uint8_t at = 0; at < profile_.inputCount; at++) {
    if (owners[at] != 0 && (rank(values[at]) < bounds_[at].low || rank(values[at]) > bounds_[at].high)) {
      receipts_.refusedOwner = owners[at];
      receipts_.refusedSlot = at;
      receipts_.refusedValue = values[at];
      return true;
    }
  }
  return false;
}

void Device::apply(const Slot* values, const uint32_t* owners) {
  float inputs[MAX_INPUTS];
  isDriven_ = isOffSafe_ = false;
  for (uint8_t at = 0; at < profile_.inputCount; at++) {
    applied_[at] = owners[at] != 0 ? values[at] : bounds_[at].safe;
    inputs[at] = floatFromSlot(applied_[at]);
    isDriven_ |= owners[at] != 0;
    isOffSafe_ |= rank(applied_[at]) != rank(bounds_[at].safe);
  }
  write_(inputs);
}

void Device::connect(uint16_t connection, uint32_t nowMs) {
  goSafe();
  connection_ = connection;
  receipts_ = Receipts();
  oldestStampMs_ = nowMs;
  isStateWanted_ = false;
  streamLengthMs_ = 0;
}

void Device::goSafe() {
  const uint32_t nobody[MAX_INPUTS] = {};
  apply(applied_, nobody);
}

// Goes safe unasked. Commands that were decided before the run knew of it are barred by the count of trips.
void Device::trip() {
  if (isDriven_) receipts_.trips++;
  goSafe();
}

void Device::checkTimeout(uint32_t nowMs) {
  if (nowMs - oldestStampMs_ > profile_.timeoutMs) oldestStampMs_ = nowMs - profile_.timeoutMs;
  if (isOffSafe_ && nowMs - lastCommandMs_ >= profile_.timeoutMs) {
    trip();
    askForState(nowMs);
  }
}

void Device::askForState(uint32_t nowMs) {
  // Time in which no state was wanted has no missed periods.
  uint16_t period = periodMs(profile_);
  if (!isStateWanted_ && nowMs - lastPeriodMs_ > period) lastPeriodMs_ = nowMs - period;
  isStateWanted_ = true;
}

void Device::sendState(uint32_t nowMs) {
  float signals[MAX_SIGNALS] = {};
  read_(signals);
  beginFrame(STATE, connection_, periods_);
  out_.number(nowMs);
  out_.number(receipts_.received);
  out_.number(receipts_.lost);
  out_.number(receipts_.refusedOwner);
  out_.number(receipts_.refusedSlot);
  out_.number(receipts_.trips);
  out_.number<uint32_t>(0);  // a board has no routines
  out_.number(receipts_.refusedValue);
  for (uint8_t at = 0; at < profile_.inputCount; at++) out_.number(applied_[at]);
  for (uint8_t at = 0; at < profile_.signalCount; at++) out_.number(slotFromFloat(signals[at]));
  out_.end();
}

void Device::beginFrame(uint8_t kind, uint16_t connection, uint32_t number) {
  out_.begin();
  out_.number(Head{VERSION, kind, connection, number});
}

}  // namespace reflexarc
