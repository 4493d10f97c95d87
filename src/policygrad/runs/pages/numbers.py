"""Numbers as people read them."""


def number(value: float) -> str:
    """Three digits, or all those before the point up to a million."""
    return f"{value:,.0f}" if 999.5 <= abs(value) < 1e6 else f"{value:.3g}"


def score(value: float | None) -> str:
    """A return, with the digits that matter at its size."""
    if value is None:
        return "-"
    return f"{value:,.1f}" if abs(value) >= 10 else f"{value:.3g}"
