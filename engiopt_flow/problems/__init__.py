"""EngiBench's problems with its own interface, on this package's physics.

Each is imported on first use, and needs neither its extras nor its container.
"""

import importlib
from typing import Any

MODULES = {
    "Beams2D": "beams2d",
    "Beams3D": "beams3d",
    "HeatConduction2D": "heatconduction2d",
    "Photonics2D": "photonics2d",
    "ThermoElastic2D": "thermoelastic",
    "ThermoElastic3D": "thermoelastic",
}
__all__ = list(MODULES)


def __getattr__(name: str) -> Any:
    if name not in MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__


# Before any module here has begun to load, since under `accelerate` this imports them all.
importlib.import_module("engibench")
