"""Shows what `measure` has found: as text, plots and a page."""
