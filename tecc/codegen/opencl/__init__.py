"""OpenCL C, written for people to read."""
