"""The mathematics of an update. It knows nothing of environments, devices or files."""
