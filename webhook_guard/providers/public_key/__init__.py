"""Presets for vendors that sign with a private key."""

__all__: list[str] = []
