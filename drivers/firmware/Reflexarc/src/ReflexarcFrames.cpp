#include "ReflexarcFrames.h"

#include <string.h>

namespace reflexarc {
namespace {

uint32_t extendCrc(uint32_t crc, uint8_t byte) {
  crc = ~crc ^ byte;
  for (uint8_t bit = 0; bit < 8; bit++) crc = crc & 1 ? crc >> 1 ^ 0xEDB88320UL : crc >> 1;
  return ~crc;
}

}  // namespace

uint8_t FrameReader::feed(uint8_t byte) {
  if (byte == 0) return finish();
  if (leftInBlock_ > 0) {
    leftInBlock_--;
    append(byte);
  } else {
    // A zero stood between every two blocks. The exception, a full block, is too long for a frame here.
    if (hasBegun_) append(0);
    hasBegun_ = true;
    leftInBlock_ = byte - 1;
  }
  return 0;
}

void FrameReader::append(uint8_t byte) {
  if (size_ < sizeof decoded_) {
    decoded_[size_++] = byte;
  } else {
    isTooLong_ = true;
  }
}

uint8_t FrameReader::finish() {
  uint32_t crc = 0;
  bool isWhole = !isTooLong_ && leftInBlock_ == 0 && size_ > sizeof crc;
  uint8_t frameSize = isWhole ? size_ - sizeof crc : 0;
  size_ = leftInBlock_ = 0;
  hasBegun_ = isTooLong_ = false;
  for (uint8_t at = 0; at < frameSize; at++) crc = extendCrc(crc, decoded_[at]);
  return isWhole && memcmp(&crc, decoded_ + frameSize, sizeof crc) == 0 ? frameSize : 0;
}

void FrameWriter::begin() {
  crc_ = 0;
  send_(0);
}

void FrameWriter::text(const char* characters) {
  while (*characters) put(*characters++);
}

void FrameWriter::end() {
  number(crc_);
  sendBlock();
  send_(0);
}

void FrameWriter::put(uint8_t byte) {
  crc_ = extendCrc(crc_, byte);
  if (byte != 0) block_[size_++] = byte;
  if (byte == 0 || size_ == sizeof block_) sendBlock();
}

void FrameWriter::sendBlock() {
  send_(size_ + 1);
  for (uint8_t at = 0; at < size_; at++) send_(block_[at]);
  size_ = 0;
}

}  // namespace reflexarc
