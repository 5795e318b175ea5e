import pytest

from reflexarc.drivers.servos.chain import DynamixelChain, FeetechChain
from reflexarc.drivers.servos.dynamixel import DYNAMIXEL
from reflexarc.drivers.servos.emulator import SERVOS, EmulatedBus
from reflexarc.drivers.servos.feetech import FEETECH

PATIENT_MS = 1200  # so that a busy machine is not taken for a dead servo


@pytest.fixture(params=[FEETECH, DYNAMIXEL], ids=lambda family: family.name)
def family(request):
    return request.param


@pytest.fixture
def bus(family, tmp_path):
    with EmulatedBus(family, tmp_path / "port") as emulated:
        yield emulated


@pytest.fixture
def arm(tmp_path, monkeypatch):
    """An emulated SO-101 with its calibration where LeRobot would have put it, at `arm.file`."""
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    monkeypatch.delenv("HF_LEROBOT_HOME", raising=False)
    monkeypatch.delenv("HF_LEROBOT_CALIBRATION", raising=False)
    with EmulatedBus(FEETECH, tmp_path / "port") as emulated:
        emulated.file = tmp_path / "lerobot/calibration/robots/so101_follower/mine.json"
        emulated.calibrate_as_so101(emulated.file)
        yield emulated


@pytest.fixture
def open_driver():
    """Opens a driver on an emulated bus: by default the plain chain of the bus's family, with all six ids."""
    drivers = []

    def opened(bus, kind=None, **options):
        if kind is None:
            kind, options = FeetechChain if bus.family is FEETECH else DynamixelChain, {"ids": SERVOS} | options
        driver = kind(bus.port, **{"watchdog_ms": PATIENT_MS} | options)
        driver.open()
        drivers.append(driver)
        return driver

    yield opened
    for driver in drivers:
        driver._bus.close()
