"""Proving and keeping a Station's data with no server: verify, archives, checkpoints, backups."""
