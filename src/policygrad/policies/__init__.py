"""Policies and critics: from an environment's spaces to networks and back."""
