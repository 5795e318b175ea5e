// A two-wheeled base on an Arduino Uno: a motor driver with PWM and direction inputs, two quadrature
// encoders and a bumper switch. Attach it with `--robot serial:/dev/ttyACM0`.
#include <Reflexarc.h>
#include <avr/sleep.h>
#include <avr/wdt.h>

#ifndef TIMEOUT_MS
#define TIMEOUT_MS 150
#endif

// Measure these on your base.
const float TRACK_METRES = 0.16;
const float PULSES_PER_METRE = 1000;
const float FULL_POWER_SPEED = 0.7;  // m/s

struct Wheel {
  uint8_t powerPin, reversePin, pulsePin, phasePin;
  volatile int32_t pulses;

  void begin(void (*onPulse)()) {
    pinMode(powerPin, OUTPUT);
    pinMode(reversePin, OUTPUT);
    pinMode(pulsePin, INPUT_PULLUP);
    pinMode(phasePin, INPUT_PULLUP);
    attachInterrupt(digitalPinToInterrupt(pulsePin), onPulse, RISING);
  }

  void countPulse() { pulses += digitalRead(phasePin) ? -1 : 1; }

  float takeMetres() {
    noInterrupts();
    int32_t taken = pulses;
    pulses = 0;
    interrupts();
    return taken / PULSES_PER_METRE;
  }

  void drive(float power) {
    digitalWrite(reversePin, power < 0);
    analogWrite(powerPin, lround(255 * fabs(power)));
  }
};

Wheel left = {9, 8, 2, 4, 0};
Wheel right = {10, 12, 3, 7, 0};
const uint8_t BUMPER_PIN = 5;  // a switch to ground
const uint8_t ODOMETRY_MS = 10;

const reflexarc::Signal SIGNALS[] = {
    {"x", "m", "float"},
    {"y", "m", "float"},
    {"heading", "rad", "float"},
    {"bumped", "", "bool"},
};
const reflexarc::Input INPUTS[] = {
    // name, unit, low, high, safe
    {"speed", "m/s", -0.7, 0.7, 0},
    {"turn", "rad/s", -3, 3, 0},
};

float x, y, heading;
uint32_t lastOdometryMs;

void readSignals(float* signals) {
  signals[0] = x;
  signals[1] = y;
  signals[2] = heading;
  signals[3] = digitalRead(BUMPER_PIN) == LOW;
}

void writeInputs(const float* inputs) {
  float ahead = inputs[0], aside = inputs[1] * TRACK_METRES / 2;
  // If one wheel cannot go fast enough, both slow down, which keeps the curve.
  float fastest = fmax(fabs(ahead) + fabs(aside), FULL_POWER_SPEED);
  left.drive((ahead - aside) / fastest);
  right.drive((ahead + aside) / fastest);
}

void sendByte(uint8_t byte) { Serial.write(byte); }

reflexarc::Device device({SIGNALS, INPUTS, 50, TIMEOUT_MS}, readSignals, writeInputs, sendByte);

void followWheels() {
  float leftMetres = left.takeMetres(), rightMetres = right.takeMetres();
  float travel = (leftMetres + rightMetres) / 2, turn = (rightMetres - leftMetres) / TRACK_METRES;
  x += travel * cos(heading + turn / 2);
  y += travel * sin(heading + turn / 2);
  heading += turn;
  heading -= TWO_PI * lround(heading / TWO_PI);
}

void setup() {
  wdt_enable(WDTO_250MS);  // if this sketch hangs, the board resets, which stops the motors
  left.begin([] { left.countPulse(); });
  right.begin([] { right.countPulse(); });
  pinMode(BUMPER_PIN, INPUT_PULLUP);
  device.begin();
  Serial.begin(115200);
}

void loop() {
  for (int waiting = Serial.available(); waiting > 0; waiting--) {
    wdt_reset();
    device.receive(Serial.read(), millis());
  }
  wdt_reset();
  if (millis() - lastOdometryMs >= ODOMETRY_MS) {
    lastOdometryMs = millis();
    followWheels();
  }
  device.update(millis());
  sleep_mode();  // until the next byte, pulse or millisecond
}
