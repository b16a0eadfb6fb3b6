"""EngiBench's Photonics2D, in the version that the installed release takes by default."""

from typing import Any

import numpy as np

from engiopt_flow.interop.engibench import problem_class, silenced
from engiopt_flow.interop.extras import is_installed
from engiopt_flow.physics.filters import disc_mean
from engiopt_flow.physics.optimizers.adam import OVERLAP
from engiopt_flow.problems.base import Native, Settings, history, one_case, task_for, warn
from engiopt_flow.problems.rows import DESIGN, HISTORY, Layout, last, whole
from engiopt_flow.system.arrays import Array
from engiopt_flow.system.workers import one_blas_thread

_THEIRS = problem_class("photonics2d", "Photonics2D")
_SCHEDULE = ("penalty_weight", "step_size", "eta", "initial_beta", *["max_beta"] * _THEIRS.version)
_ONLY_THEIRS = {"num_blurs": 1, "num_projections": 1, "save_frame_interval": 0}
_LIGHT = "lambda1", "lambda2"


class Photonics2D(Native, _THEIRS):  # type: ignore[misc,valid-type]
    """A splitter that sends each of two wavelengths to its own port. Higher is better."""

    replaces = _THEIRS
    _layout = Layout({**DESIGN, HISTORY: whole(OVERLAP), OVERLAP: last(OVERLAP)})

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        with silenced():
            super().__init__(*args, **kwargs)

    def _task(self) -> Any:
        shape = self.num_elems_x, self.num_elems_y
        return task_for("photonics2d", shape, workers=1, version=self.version)

    def _case(self, design: Any, config: Settings) -> tuple[Any, Any]:
        settings = {**vars(self.config), **(config or {})}
        settings["blur_radius"] = int(settings["blur_radius"])
        design, row = one_case(self._task(), design, settings)
        own = [getattr(self.config, name) for name in _LIGHT]
        if not (self.version or np.allclose([row[name] for name in _LIGHT], own, rtol=1e-6)):
            warn("EngiBench ignores wavelengths that are given for one call. Here they are used.")
        schedule = {name: float(settings[name]) for name in _SCHEDULE if name in settings}
        return design, self._task().case(row, **schedule)

    def _theirs(self, config: Settings) -> Any:
        """EngiBench's own problem, at the wavelengths that a call asks for."""
        settings = vars(self.config) | {k: v for k, v in (config or {}).items() if k in _LIGHT}
        sizes = {name: settings.pop(name) for name in ("num_elems_x", "num_elems_y")}
        with silenced():
            return self.replaces(config=settings, **sizes)

    def _needs_theirs(self, config: Settings) -> bool:
        for name, usual in _ONLY_THEIRS.items():
            if (config or {}).get(name) not in (None, usual):
                warn(f"Only EngiBench's own, slower physics has {name}, so this call uses it.")
                return True
        return False

    def simulate(self, design: Array, config: Settings = None, **_: Any) -> Array:
        if self._needs_theirs(config):
            return self._theirs(config).simulate(design, config)
        design, case = self._case(design, config)
        with one_blas_thread():
            return np.array([case.simulate(design)])

    def optimize(self, starting_point: Array | None, config: Settings = None, **_: Any) -> Any:
        if self._needs_theirs(config):
            return self._theirs(config).optimize(starting_point, config)
        start, case = self._case(starting_point, config)
        steps = (config or {}).get("num_optimization_steps", self.config.num_optimization_steps)
        with one_blas_thread():
            result = case.refine(start, max(int(steps), 1))
        return result.design.astype(self.design_space.dtype), history(result.components[OVERLAP])

    def render(self, design: Array, config: Settings = None, *, open_window: bool = False) -> Any:
        """The field at each wavelength, and the design: EngiBench's where ceviche is installed."""
        if is_installed("ceviche"):
            return self._theirs(config).render(design, config, open_window=open_window)
        from matplotlib import pyplot

        design, case = self._case(design, config)
        figure, axes = pyplot.subplots(1, 3, figsize=(9, 3), layout="constrained")
        titles = [f"|Ez| at {length:.2f} µm" for length in (case.lambda1, case.lambda2)]
        pictures = [*map(np.abs, case.fields(design)), design]
        for axis, title, picture in zip(axes, [*titles, "Design"], pictures, strict=True):
            axis.imshow(picture.T, "Greys" if picture is design else "magma", origin="lower")
            axis.set(title=title, xticks=[], yticks=[])
        if open_window:
            pyplot.show(block=False)
        return figure

    def _randomized_noise_field_design(self, noise: float = 0.001, blur: int = 0) -> Array:
        start = super()._randomized_noise_field_design(noise, 0)
        return disc_mean(start.astype(float), int(blur)).astype(start.dtype)
