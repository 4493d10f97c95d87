"""The result of `measure`."""

import dataclasses
import math
from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Any

from policygrad.files import write_whole
from policygrad.measuring.advice import Recommendation, recommend
from policygrad.measuring.findings import Findings
from policygrad.measuring.present import page, text
from policygrad.measuring.present.account import Account
from policygrad.measuring.results import EnvironmentResults, Results
from policygrad.stats.figures import Estimate

if TYPE_CHECKING:
    import matplotlib.figure


class Measurement(Results, ABC):
    """The results of `measure`. Printing them shows a table, and `report` writes a page."""

    @abstractmethod
    def account(self) -> Account: ...

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""

    def __getitem__(self, estimator: str) -> Findings:
        return self.estimators[estimator]

    def plot(self) -> "matplotlib.figure.Figure":
        """The report's plots, as one Matplotlib figure."""
        from policygrad.measuring.present import plots

        return plots.overview(self)

    def report(self, path: str | Path) -> None:
        """Write one HTML file that needs no other."""
        write_whole(Path(path).expanduser(), page.document(self, self.account()))

    def __repr__(self) -> str:
        return str(self.account())

    def _repr_html_(self) -> str:
        return page.fragment(self.account())


class EnvironmentMeasurement(EnvironmentResults, Measurement):
    @property
    def recommendation(self) -> Recommendation | None:
        return recommend(self)

    def account(self) -> Account:
        return text.account(self)

    def to_dict(self) -> dict[str, Any]:
        advice = self.recommendation
        return {
            **plain(self, without=("too_large", "constant_baseline")),
            "objective": text.objective(self),
            "optimal_baseline": plain(self.constant_baseline.optimum.value),
            "recommendation": advice and advice._asdict() | {"flags": ""},
        }


def plain(item: Any, without: tuple[str, ...] = ("cloud", "mse_by_episodes")) -> Any:
    """JSON's types. A record's figures become numbers, and their ends go under `intervals`."""
    if dataclasses.is_dataclass(item):
        fields = {name: value for name, value in vars(item).items() if name not in without}
        found = {name: value for name, value in fields.items() if isinstance(value, Estimate)}
        fields |= {name: figure.value for name, figure in found.items()}
        fields["intervals"] = {name: list(figure[1:]) for name, figure in found.items()}
        return plain({name: value for name, value in fields.items() if value is not None})
    if isinstance(item, dict):
        return {str(key): plain(value) for key, value in item.items()}
    if isinstance(item, list):
        return list(map(plain, item))
    if isinstance(item, float):
        return float(item) if math.isfinite(item) else None
    return item.tolist() if hasattr(item, "tolist") else item
