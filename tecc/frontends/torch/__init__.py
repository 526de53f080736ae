"""tecc inside PyTorch."""
