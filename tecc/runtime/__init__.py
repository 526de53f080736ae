"""Runs what was built: arrays, devices, images, the stack VM and the thread pool."""
