"""IPOPT, through casadi, for one objective on [0, 1] densities under a volume limit."""

from collections.abc import Callable
from typing import Any

import casadi
import numpy as np
import threadpoolctl

from engiopt_flow.system.arrays import Array

_FINISHED = {"Solve_Succeeded", "Solved_To_Acceptable_Level", "Maximum_Iterations_Exceeded"}


class _CasadiBlas(threadpoolctl.OpenBLASController):
    """The OpenBLAS inside casadi's wheel, which threadpoolctl does not know by its name."""

    filename_prefixes = ("libcasadi-tp-openblas",)


threadpoolctl.register(_CasadiBlas)


class _Function(casadi.Callback):
    """A casadi function of (x, p) that hands Python its buffers without copying."""

    def __init__(self, size: int, outputs: list[int], call: Callable[..., None]) -> None:
        casadi.Callback.__init__(self)
        self._inputs, self._outputs, self._call = [size, 1], outputs, call
        self.construct(f"densities_to_{len(outputs)}", {})

    def get_n_in(self) -> int:
        return len(self._inputs)

    def get_n_out(self) -> int:
        return len(self._outputs)

    def get_sparsity_in(self, index: int) -> Any:
        return casadi.Sparsity.dense(self._inputs[index])

    def get_sparsity_out(self, index: int) -> Any:
        return casadi.Sparsity.dense(self._outputs[index])

    def has_eval_buffer(self) -> bool:
        return True

    def eval_buffer(self, inputs: Any, outputs: Any) -> int:
        self._call(inputs[0], outputs[-1])
        return 0


class Ipopt:
    """Reusable for any objective on the same `mass`. It prints nothing."""

    def __init__(self, mass: Array, max_iter: int, stop_early: bool) -> None:
        self._shape = mass.shape
        self._callables: list[Callable[[Array], Any]] = []
        self._raised: BaseException | None = None
        # casadi does not keep its callbacks alive.
        self._objective = _Function(mass.size, [1], lambda *buffers: self._call(0, *buffers))
        self._gradient = _Function(
            mass.size, [1, mass.size], lambda *buffers: self._call(1, *buffers)
        )
        x, volume = casadi.MX.sym("x", mass.size), casadi.MX.sym("volume")
        weights = casadi.DM(mass.ravel())
        spare = volume - casadi.dot(weights, x)
        options = {
            "hessian_approximation": "limited-memory",
            "acceptable_tol": 1e-3,
            "acceptable_iter": 15 if stop_early else 0,
            "max_iter": max_iter,
            # The same iterates as the default ordering, in a third of the time.
            "mumps_pivot_order": 0,
            "print_level": 0,
            "sb": "yes",
            # Else an ipopt.opt in the working folder would change the results.
            "option_file_name": "",
        }
        self._solver = casadi.nlpsol(
            "refine",
            "ipopt",
            {"x": x, "p": volume, "f": self._objective(x, volume), "g": spare},
            {
                "ipopt": options,
                "grad_f": self._gradient,
                "jac_g": casadi.Function("jac_g", [x, volume], [spare, -weights.T]),
                "print_time": False,
                "show_eval_warnings": False,
                "calc_lam_p": False,
                "no_nlp_grad": True,
            },
        )
        self._libraries = threadpoolctl.ThreadpoolController()

    def _call(self, which: int, point: Any, output: Any) -> None:
        # An exception, Ctrl-C included, cannot cross IPOPT: stop it with NaN and raise afterwards.
        try:
            if self._raised is None:
                density = np.frombuffer(point).reshape(self._shape)
                np.frombuffer(output)[:] = np.ravel(self._callables[which](density))
                return
        except BaseException as error:
            self._raised = error
        np.frombuffer(output)[:] = np.nan

    def minimize(
        self,
        objective: Callable[[Array], float],
        gradient: Callable[[Array], Array],
        start: Array,
        volume: float,
    ) -> tuple[Array, list[float], str | None]:
        """The last iterate, every iterate's objective, and why IPOPT failed, if it did."""
        self._callables, self._raised = [objective, gradient], None
        # Threaded sums round differently, and long runs amplify that into another design.
        with self._libraries.limit(limits=1, user_api="blas"):
            result = self._solver(x0=start.ravel(), p=volume, lbx=0, ubx=1, lbg=0, ubg=np.inf)
        if self._raised is not None:
            raise self._raised
        statistics = self._solver.stats()
        status = statistics["return_status"]
        return (
            result["x"].full().reshape(self._shape),
            statistics.get("iterations", {}).get("obj", []),
            None if status in _FINISHED else f"IPOPT ended with {status}",
        )
