"""Whole programs: functions on tensors that are called with arrays."""
