"""The two plugin hooks. Both only register: no hook reaches selection or metrics."""

from collections.abc import Mapping
from typing import Any

import pluggy

PROJECT = "engiopt_flow"
hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)


@hookspec
def engiopt_generators() -> Mapping[str, Any]:
    """Map names to `Generator` classes, or to "module:attribute" to import on first use."""
    raise NotImplementedError


@hookspec
def engiopt_tasks() -> Mapping[str, Any]:
    """Map names to `Task` classes, or to "module:attribute" to import on first use."""
    raise NotImplementedError
