"""The compiler's process: it fills the cache with the shapes that it is sent."""

import os
import select
import socket
import sys

from reflexarc.drivers.kernel import end_with_parent, name_process
from reflexarc.reflex_engine.message_socket import MessageSocket
from reflexarc.reflex_engine.translator.loader import load, spare_scipy, why_not_loaded


def main() -> None:
    end_with_parent()
    name_process("compiler")
    os.nice(10)
    spare_scipy()
    parent = MessageSocket(socket.socket(fileno=int(sys.argv[1])), str)
    while not parent.is_closed:
        select.select([parent], [], [])
        for source in parent.receive():
            try:
                load(source)
                parent.send("")
            except Exception as error:
                parent.send(why_not_loaded(error))


if __name__ == "__main__":
    main()
