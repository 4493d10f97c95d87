"""The result of `measure`."""

import dataclasses
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

from policygrad.files import write_whole
from policygrad.measuring import page, text
from policygrad.measuring.account import Account
from policygrad.measuring.advice import Recommendation, recommend
from policygrad.measuring.findings import Findings, TargetFindings
from policygrad.stats.figures import Figure
from policygrad.stats.tally import Floats

if TYPE_CHECKING:
    import matplotlib.figure


class ConstantBaseline(NamedTuple):
    """Under a constant b, the total return's variance is least + curvature · (b − optimum)²."""

    optimum: Figure
    least: float
    curvature: float


@dataclass(frozen=True, repr=False)
class Measurement(ABC):
    target: str
    policy: str
    parameters: int
    folded: bool
    """Whether the gradients were projected to fewer coordinates."""
    episodes: int
    batches: int
    reference: Literal["exact", "sampled"]
    reference_episodes: int
    expected_return: Figure
    gradient_sq: Figure
    estimators: dict[str, Findings]

    plots: ClassVar[tuple[str, ...]]

    @abstractmethod
    def account(self) -> Account: ...

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""

    def __getitem__(self, estimator: str) -> Findings:
        return self.estimators[estimator]

    def plot(self) -> "matplotlib.figure.Figure":
        """The report's plots, as one Matplotlib figure."""
        from policygrad.measuring import plots

        return plots.overview(self)

    def report(self, path: str | Path) -> None:
        """Write one HTML file that needs no other."""
        write_whole(Path(path).expanduser(), page.document(self))

    def __repr__(self) -> str:
        return str(self.account())

    def _repr_html_(self) -> str:
        return page.fragment(self.account())


@dataclass(frozen=True, repr=False)
class EnvironmentMeasurement(Measurement):
    max_episode_steps: int | None
    too_large: bool
    """Whether size is the only reason for anything to have been sampled."""
    gamma: float
    gae_lambda: float
    td_steps: int
    discount_steps: bool
    critics: dict[str, str]
    gradient: Floats | None
    """In the shape of an MDP's logits."""
    lambdas: dict[float, Findings]
    """`gae`, by λ."""
    constant_baseline: ConstantBaseline
    value_targets: dict[str, TargetFindings]

    plots: ClassVar = ("split", "batch_sizes", "lambdas", "constants", "clouds")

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
        found = {name: value for name, value in fields.items() if isinstance(value, Figure)}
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
