"""The back end for `torch.compile`. `compile.py` lists its steps."""
