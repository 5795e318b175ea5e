// Frames on a serial line: a zero byte, the COBS encoding of the frame and its CRC-32, a zero byte.
#pragma once

#include <stdint.h>

namespace reflexarc {

// Finds the whole frames in a stream with noise, gaps and damage.
class FrameReader {
 public:
  static const uint8_t LONGEST_FRAME = 112;

  // Returns the size of the frame that this byte completes, or 0. The frame lasts until the next byte.
  uint8_t feed(uint8_t byte);
  const uint8_t* frame() const { return decoded_; }

 private:
  void append(uint8_t byte);
  uint8_t finish();

  uint8_t decoded_[LONGEST_FRAME + sizeof(uint32_t)];
  uint8_t size_ = 0;
  uint8_t leftInBlock_ = 0;
  bool hasBegun_ = false;
  bool isTooLong_ = false;
};

// Sends a frame of any length as it is written, holding one COBS block at a time.
class FrameWriter {
 public:
  typedef void (*Send)(uint8_t byte);

  explicit FrameWriter(Send send) : send_(send) {}

  void begin();
  void text(const char* characters);
  void end();

  // The type sets the width. Like the protocol, the boards are little-endian.
  template <typename Number>
  void number(Number value) {
    const uint8_t* bytes = reinterpret_cast<const uint8_t*>(&value);
    for (uint8_t at = 0; at < sizeof value; at++) put(bytes[at]);
  }

 private:
  void put(uint8_t byte);
  void sendBlock();

  Send send_;
  uint8_t block_[254];
  uint8_t size_ = 0;
  uint32_t crc_ = 0;
};

}  // namespace reflexarc
