import contextlib
from pathlib import Path

import numpy as np
import pytest
from simulators import COLOURS, write_video
from waiting import eventually

from reflexarc import DeviceError, UsageError
from reflexarc.drivers.attachment import resolved
from reflexarc.drivers.camera import Camera
from reflexarc.drivers.images import RING_LENGTH, ImageReader, ImageWriter
from reflexarc.drivers.mailbox import Mailbox


@pytest.fixture
def video(tmp_path):
    return str(write_video(tmp_path / "clip.avi"))


def opened(source, **settings):
    camera = Camera(source, **{"watchdog_ms": 10_000} | settings)
    camera._listener = Mailbox()
    camera.open()
    return contextlib.closing(camera)


def test_a_video_plays_in_rgb_and_begins_again(video):
    with opened(video) as camera:
        assert (camera.profile.max_hz, camera.profile.physical) == (30, False)
        state = eventually(lambda: (state := camera.read())["frame"] > len(COLOURS) and state)
        assert state["image"].shape == (480, 640, 3)
        assert state["image"][0, 0] == pytest.approx(COLOURS[state["frame"] % len(COLOURS)], abs=5)


def test_without_loop_its_end_is_an_event_and_the_last_picture_stays(video):
    with opened(video, loop=False, width=64, height=48, hz=200) as camera:
        event = camera._listener.events.get(timeout=60)
        assert (event.name, event.detail) == ("VIDEO_ENDED", {"frames": 3})
        assert camera.read()["image"].shape == (48, 64, 3)
        assert camera.read()["image"][0, 0] == pytest.approx(COLOURS[-1], abs=5)


def test_a_source_that_stops_is_a_fault_and_not_a_frozen_picture(video):
    with opened(video) as camera:
        Path(video).unlink()
        with pytest.raises(DeviceError, match=r"clip\.avi has stopped giving pictures"):
            eventually(lambda: not camera.read())


def test_a_wrong_source_or_setting_is_named(tmp_path, video):
    (tmp_path / "notes.mp4").write_text("no video")
    with pytest.raises(UsageError, match=r"no picture from .*notes\.mp4"):
        opened(str(tmp_path / "notes.mp4"))
    with pytest.raises(UsageError, match=r"missing\.mp4 does not exist"):
        Camera("missing.mp4")
    with pytest.raises(UsageError, match="both width and height"):
        Camera(video, width=320)
    with pytest.raises(DeviceError, match="/dev/video987: it is not there"):
        opened("/dev/video987")


def test_a_number_names_a_video_device_which_is_physical():
    assert resolved("camera:987", Path()) == "camera:/dev/video987"
    assert Camera("/dev/video987").profile.physical


def plain(value):
    return np.full((4, 4), value, np.uint8)


def test_a_picture_is_copied_once_and_an_overwritten_one_gives_way_to_the_newest(tmp_path):
    writer, reader = ImageWriter(tmp_path / "ring", (4, 4)), ImageReader(tmp_path / "ring", (4, 4))
    first, second = writer.publish(plain(1)), writer.publish(plain(2))
    assert reader.picture(first) is reader.picture(first)
    for value in range(3, RING_LENGTH + 6):
        writer.publish(plain(value))
    assert (reader.picture(first) == 1).all()
    assert (reader.picture(second) == RING_LENGTH + 5).all()


def test_a_new_worker_never_gives_an_old_pictures_number_again(tmp_path):
    old = ImageWriter(tmp_path / "ring", (4, 4)).publish(plain(1))
    reader = ImageReader(tmp_path / "ring", (4, 4))
    assert (reader.picture(old) == 1).all()
    assert (reader.picture(ImageWriter(tmp_path / "ring", (4, 4)).publish(plain(2))) == 2).all()
