"""Any backend, with the time and the faults of each call in the metrics."""

from functools import partial
from typing import Any

from taintguard.ledger.backend import Backend
from taintguard.telemetry.metrics import Metrics


class Measured:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.metrics: Metrics | None = None

    def __getattr__(self, name: str) -> Any:
        method = getattr(self._backend, name)
        if self.metrics:
            method = partial(self.metrics.timed, name, method)
            setattr(self, name, method)  # so that it is found at once from now on
        return method
