"""The result of `measure`."""

import dataclasses
import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from policygrad.files import write_whole
from policygrad.measuring import text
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
class Measurement:
    target: str
    policy: str
    parameters: int
    folded: bool
    """Whether the gradients were projected to fewer coordinates."""
    max_episode_steps: int | None
    episodes: int
    batches: int
    too_large: bool
    """Whether size is the only reason for anything to have been sampled."""
    gamma: float
    gae_lambda: float
    td_steps: int
    discount_steps: bool
    critics: dict[str, str]
    reference: Literal["exact", "sampled"]
    reference_episodes: int
    expected_return: Figure
    gradient_sq: Figure
    gradient: Floats | None
    """In the shape of an MDP's logits."""
    estimators: dict[str, Findings]
    lambdas: dict[float, Findings]
    """`gae`, by λ."""
    constant_baseline: ConstantBaseline
    value_targets: dict[str, TargetFindings]

    def __getitem__(self, estimator: str) -> Findings:
        return self.estimators[estimator]

    @property
    def recommendation(self) -> Recommendation | None:
        return recommend(self)

    def plot(self) -> "matplotlib.figure.Figure":
        """The report's plots, as one Matplotlib figure."""
        from policygrad.measuring import plots

        return plots.overview(self)

    def report(self, path: str | Path) -> None:
        """Write one HTML file that needs no other."""
        from policygrad.measuring import page

        write_whole(Path(path).expanduser(), page.document(self))

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        advice = self.recommendation
        return {
            **_plain(self, without=("too_large", "constant_baseline")),
            "objective": text.objective(self),
            "optimal_baseline": _plain(self.constant_baseline.optimum.value),
            "recommendation": advice and advice._asdict() | {"flags": text.flags(self, advice)},
        }

    def __repr__(self) -> str:
        return text.summary(self)

    def _repr_html_(self) -> str:
        from policygrad.measuring import page

        return page.fragment(self)


def _plain(item: Any, without: tuple[str, ...] = ("cloud", "mse_by_episodes")) -> Any:
    """JSON's types. A record's figures become numbers, and their ends go under `intervals`."""
    if dataclasses.is_dataclass(item):
        fields = {name: value for name, value in vars(item).items() if name not in without}
        found = {name: value for name, value in fields.items() if isinstance(value, Figure)}
        fields |= {name: figure.value for name, figure in found.items()}
        fields["intervals"] = {name: list(figure[1:]) for name, figure in found.items()}
        return _plain({name: value for name, value in fields.items() if value is not None})
    if isinstance(item, dict):
        return {str(key): _plain(value) for key, value in item.items()}
    if isinstance(item, list):
        return list(map(_plain, item))
    if isinstance(item, float):
        return float(item) if math.isfinite(item) else None
    return item.tolist() if hasattr(item, "tolist") else item
