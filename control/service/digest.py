"""What the tree has done since the model was last told, in a size that does not grow with the tree."""

import heapq

from reflexarc.control.service.calls import Call
from reflexarc.reflex_engine.tree import Does, Tree
from reflexarc.units import messages

MOST_NODES = 10
_COUNTS = ("starts", "done", "not_done")


class Digest:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._told: dict[int, tuple[int, int, int]] = {}  # by the node's serial

    def take(self, call: Call, _operator: object, _request: messages.GetDigest) -> None:
        nodes = self._tree.nodes.values()
        started = [node for node in nodes if node.starts]
        before, self._told = self._told, {n.serial: (n.starts, n.times_done, n.times_not_done) for n in started}
        changes = [
            (node.name, [new - old for new, old in zip(now, before.get(node.serial, (0, 0, 0)), strict=True)])
            for node in started
            if (now := self._told[node.serial]) != before.get(node.serial)
        ]
        worst = heapq.nlargest(MOST_NODES, changes, key=lambda change: (change[1][2], change[1][0]))
        call.reply(
            {
                "nodes": len(nodes),
                "acting": sum(node.reflex.does is not Does.NOTHING for node in nodes),
                "changed": [{"name": name, **dict(zip(_COUNTS, counts, strict=True))} for name, counts in worst],
                "more": len(changes) - len(worst),
            }
        )
