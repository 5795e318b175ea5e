"""Watch the one live run with no terminal, until terminated: for measuring what watching costs."""

from reflexarc.control.live import choose_run
from reflexarc.control.watch.app import Viewer

if __name__ == "__main__":
    Viewer(choose_run()).run(headless=True, size=(120, 36))
