"""The bias, variance and error of gradient estimators, for a frozen policy."""
