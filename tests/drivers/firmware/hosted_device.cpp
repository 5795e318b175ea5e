// The library on this computer, for fuzzing: the run's bytes on standard input, the board's on standard output.
// Each byte takes a millisecond, on a clock that is about to wrap. It aborts if a forbidden value is applied.
// The signal "echo" is the input "wide" after its trip through a float.
// With an argument, it lists each write on standard error: how many bytes it had taken, and the inputs.
#include <Reflexarc.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

const reflexarc::Signal SIGNALS[] = {{"echo", "", "float"}, {"nan", "", "float"}, {"infinity", "", "float"}};
const reflexarc::Input INPUTS[] = {{"narrow", "", -0.1, 0.7, 0.3}, {"wide", "", -INFINITY, 1234.567, 0}};

static float wide;
static bool listsWrites;
static unsigned long bytesTaken;

static void readSignals(float* signals) {
  signals[0] = wide;
  signals[1] = NAN;
  signals[2] = -INFINITY;
}

static void writeInputs(const float* inputs) {
  wide = inputs[1];
  if (listsWrites) fprintf(stderr, "%lu %.9g %.9g\n", bytesTaken, inputs[0], inputs[1]);
  if (!(-0.1f <= inputs[0] && inputs[0] <= 0.7f && -2e6f <= wide && wide <= 1234.567f)) abort();
}

static void sendByte(uint8_t byte) { putchar(byte); }

int main(int argumentCount, char**) {
  listsWrites = argumentCount > 1;
  reflexarc::Device device({SIGNALS, INPUTS, 1000, 60000}, readSignals, writeInputs, sendByte);
  device.begin();
  uint32_t nowMs = UINT32_MAX - 999;
  for (int byte; (byte = getchar()) != EOF; nowMs++) {
    bytesTaken++;
    device.receive(byte, nowMs);
    device.update(nowMs);
  }
}
