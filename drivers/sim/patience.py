"""How long a simulator may be silent. Nothing can be harmed, so a busy desktop's stalls are let pass."""

STEPPED_WATCHDOG_MS = 30_000.0  # its time stands still meanwhile, and a step may include drawing a picture


def paced_watchdog_ms(hz: float) -> float:
    return max(250.0, 3000 / hz)
