"""Runs what was built: arrays, devices, modules, the stack VM and the thread pool."""
