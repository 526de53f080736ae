"""Chooses schedules from the structure of expressions and the description of a target."""
