"""The calls that a model's programs and learned code have without importing them."""

import sys
from typing import Any


def public_calls() -> dict[str, Any]:
    package = sys.modules["reflexarc"]
    modules: dict[str, str] = vars(package)["_MODULES"]
    return {name: getattr(package, name) for name, module in modules.items() if module.startswith("units.")}
