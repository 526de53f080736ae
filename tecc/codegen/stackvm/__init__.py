"""Bytecode for the host half of an OpenCL build."""
