"""Finds an image signal's pictures for a view or a state."""

from pathlib import Path

from reflexarc.drivers.images import ImageReader, Picture, ring_path
from reflexarc.reflex_engine.layout import Layout


class Pictures:
    def __init__(self, layout: Layout, folder: Path) -> None:
        self._readers = {
            device.prefix + name: ImageReader(ring_path(folder, device.name, name), signal.shape)
            for device in layout.devices
            for name, signal in device.profile.state.items()
            if signal.kind == "image"
        }

    def __call__(self, name: str, serial: int) -> Picture:
        return self._readers[name].picture(serial)
