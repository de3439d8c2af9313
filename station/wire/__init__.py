"""Arkret's bytes: canonical encodings, IDs, keys and signed objects. No I/O and no clock."""
