"""Schedules: how the loops of each stage are split, ordered, placed and run."""
