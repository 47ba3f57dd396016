"""Runs PyTorch's own OpInfo samples through Pumice. See `python tools/conformance --help`."""
