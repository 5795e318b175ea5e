// A board's end of the reflexarc protocol. Bytes and time are passed in, so it builds for any computer.
#pragma once

#include <stdint.h>

#include "ReflexarcFrames.h"
#include "ReflexarcProfile.h"
#include "ReflexarcSlots.h"

namespace reflexarc {

class Device {
 public:
  typedef void (*Read)(float* signals);        // fills in each signal, in the profile's order
  typedef void (*Write)(const float* inputs);  // applies each input, already checked

  Device(const Profile& profile, Read read, Write write, FrameWriter::Send send)
      : profile_(profile), read_(read), write_(write), out_(send) {}

  // Writes the safe values. Call it once, before the others.
  void begin();
  // Takes the next byte from the run.
  void receive(uint8_t byte, uint32_t nowMs);
  // Goes safe if commands have stopped, and sends a state if one is due. Call it as often as you can.
  void update(uint32_t nowMs);

 private:
  struct Bounds {
    int64_t low, high;  // as ranks
    Slot safe;
  };

  // What the next state says about the commands of one connection.
  struct Receipts {
    uint32_t received, lost, refusedOwner;
    uint16_t refusedSlot, trips;
    Slot refusedValue;
  };

  void onFrame(const uint8_t* frame, uint8_t size, uint32_t nowMs);
  void onCommand(const uint8_t* frame, uint8_t size, uint32_t nowMs);
  bool refuses(const Slot* values, const uint32_t* owners);
  void apply(const Slot* values, const uint32_t* owners);
  void connect(uint16_t connection, uint32_t nowMs);
  void goSafe();
  void trip();
  void checkTimeout(uint32_t nowMs);
  void askForState(uint32_t nowMs);
  void sendState(uint32_t nowMs);
  void beginFrame(uint8_t kind, uint16_t connection, uint32_t number);

  const Profile profile_;
  const Read read_;
  const Write write_;
  FrameReader in_;
  FrameWriter out_;
  Bounds bounds_[MAX_INPUTS];
  Slot applied_[MAX_INPUTS];
  Receipts receipts_ = {};
  uint16_t connection_ = 0;
  bool isHalted_ = false, isDriven_ = false, isOffSafe_ = false, isStateWanted_ = false;
  // Times are only ever subtracted, so the clock may wrap.
  uint32_t lastCommandMs_ = 0, lastPeriodMs_ = 0, streamStartMs_ = 0, streamLengthMs_ = 0;
  uint32_t oldestStampMs_ = 0;  // the start of the connection, or one timeout ago if that is later
  uint32_t periods_ = 0;
};

}  // namespace reflexarc
