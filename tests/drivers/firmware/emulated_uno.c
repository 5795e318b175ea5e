// Runs the differential-drive firmware on simavr, no faster than the wall clock, with its serial line on a pty.
//
// Usage: emulated_uno FIRMWARE.elf BOOT_MS
// It prints the pty's name, then "MILLISECONDS LEFT RIGHT" whenever the motors' power changes. If BOOT_MS is
// not 0, opening the pty resets the board, which prints noise and is deaf for that long, as with a bootloader.
// It ends when its standard input closes, or after two minutes.
#define _GNU_SOURCE
#include <fcntl.h>
#include <poll.h>
#include <pty.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include <simavr/avr_ioport.h>
#include <simavr/avr_uart.h>
#include <simavr/sim_avr.h>
#include <simavr/sim_elf.h>

enum { CYCLES_PER_MS = 16000, BYTES_PER_MS = 11, LIFETIME_SECONDS = 120 };
enum { PORTB = 0x25, TCCR1A = 0x80, OCR1A = 0x88, OCR1B = 0x8A, BUMPER_BIT = 5 };
static const double FULL_POWER_PULSES_PER_MS = 0.7;

struct wheel {
  int power_bit, reverse_bit;  // of port B
  int pulse_bit, phase_bit;    // of port D
  int pwm_enable, pwm_register;
  int power;
  double pulses_owed;
};

static avr_t *avr;
static int line;
static bool uart_is_full;
static struct wheel wheels[2] = {{1, 0, 2, 4, 0x80, OCR1A, 0, 0}, {2, 4, 3, 7, 0x20, OCR1B, 0, 0}};

static avr_irq_t *uart(int signal) { return avr_io_getirq(avr, AVR_IOCTL_UART_GETIRQ('0'), signal); }

static void set_pin(int bit, int level) { avr_raise_irq(avr_io_getirq(avr, AVR_IOCTL_IOPORT_GETIRQ('D'), bit), level); }

// With nobody listening the bytes are lost, as on a wire.
static void send_bytes(const void *bytes, size_t count) { (void)!write(line, bytes, count); }

static void on_byte(avr_irq_t *irq, uint32_t value, void *unused) { send_bytes(&(uint8_t){value}, 1); }

static void on_flow(avr_irq_t *irq, uint32_t value, void *is_full) { uart_is_full = is_full != NULL; }

static void skip_sleep(avr_t *unused, avr_cycle_count_t cycles) {}

static avr_cycle_count_t end_slice(avr_t *unused, avr_cycle_count_t when, void *is_over) {
  *(bool *)is_over = true;
  return 0;
}

static void run_for(avr_cycle_count_t cycles) {
  bool is_over = false;
  avr_cycle_timer_register(avr, cycles, end_slice, &is_over);
  while (!is_over) {
    int state = avr_run(avr);
    if (state == cpu_Done || state == cpu_Crashed) exit(1);
  }
}

static bool turn(struct wheel *wheel) {
  const uint8_t *memory = avr->data;
  bool is_reversed = memory[PORTB] >> wheel->reverse_bit & 1;
  bool is_high = memory[PORTB] >> wheel->power_bit & 1;
  int power = memory[TCCR1A] & wheel->pwm_enable ? memory[wheel->pwm_register] : 255 * is_high;
  wheel->pulses_owed += FULL_POWER_PULSES_PER_MS * power / 255;
  if (wheel->pulses_owed >= 1) {
    wheel->pulses_owed--;
    set_pin(wheel->phase_bit, is_reversed);
    set_pin(wheel->pulse_bit, 0);
    set_pin(wheel->pulse_bit, 1);
  }
  int before = wheel->power;
  wheel->power = is_reversed ? -power : power;
  return wheel->power != before;
}

static void reset(int boot_ms) {
  static const char noise[] = "\0\xff\x14\x10 bootloader\r\n\0\x05\x01\x01 no end";
  char unheard[256];
  send_bytes(noise, sizeof noise - 1);
  usleep(1000 * boot_ms);
  while (read(line, unheard, sizeof unheard) > 0) {}
  avr_reset(avr);
  uart_is_full = false;
  set_pin(BUMPER_BIT, 0);  // or simavr, remembering it as high, ignores the pull-up that the sketch turns on
}

static void load(const char *path) {
  static elf_firmware_t firmware;
  if (elf_read_firmware(path, &firmware) != 0) exit(1);
  firmware.frequency = 1000 * CYCLES_PER_MS;
  avr = avr_make_mcu_by_name("atmega328p");
  avr_init(avr);
  avr_load_firmware(avr, &firmware);
  avr->sleep = skip_sleep;
  avr_ioctl(avr, AVR_IOCTL_UART_SET_FLAGS('0'), &(uint32_t){0});
  avr_irq_register_notify(uart(UART_IRQ_OUTPUT), on_byte, NULL);
  avr_irq_register_notify(uart(UART_IRQ_OUT_XON), on_flow, NULL);
  avr_irq_register_notify(uart(UART_IRQ_OUT_XOFF), on_flow, &uart_is_full);
}

static void wait_for_next_ms(void) {
  static long long due;
  struct timespec clock;
  clock_gettime(CLOCK_MONOTONIC, &clock);
  long long now = clock.tv_sec * 1000000LL + clock.tv_nsec / 1000;
  due = now > due + 10000 ? now : due + 1000;  // a long stall is not made up for
  if (due > now) usleep(due - now);
}

int main(int count, char **arguments) {
  if (count != 3) return 2;
  alarm(LIFETIME_SECONDS);
  FILE *report = fdopen(dup(STDOUT_FILENO), "w");
  setlinebuf(report);
  dup2(STDERR_FILENO, STDOUT_FILENO);  // simavr prints there too
  load(arguments[1]);

  int boot_ms = atoi(arguments[2]), far_end;
  struct termios raw = {.c_cflag = CREAD};
  cfmakeraw(&raw);
  if (openpty(&line, &far_end, NULL, &raw, NULL) != 0) return 1;
  fcntl(line, F_SETFL, O_NONBLOCK);
  char *name = ttyname(far_end);
  close(far_end);
  fprintf(report, "%s\n", name);

  bool was_open = false;
  for (long ms = 0;; ms++) {
    struct pollfd watched[] = {{line, POLLIN, 0}, {STDIN_FILENO, POLLIN, 0}};
    poll(watched, 2, 0);
    if (watched[1].revents) return 0;
    bool is_open = !(watched[0].revents & POLLHUP);
    if (is_open && !was_open && boot_ms) reset(boot_ms);
    was_open = is_open;

    uint8_t byte;
    for (int sent = 0; sent < BYTES_PER_MS && !uart_is_full && read(line, &byte, 1) == 1; sent++) {
      avr_raise_irq(uart(UART_IRQ_INPUT), byte);
    }
    run_for(CYCLES_PER_MS);
    if (turn(&wheels[0]) | turn(&wheels[1])) fprintf(report, "%ld %d %d\n", ms, wheels[0].power, wheels[1].power);
    wait_for_next_ms();
  }
}
