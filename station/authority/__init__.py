"""What the Station does, apart from HTTP: committing, reading, delivering and replicating."""

from station.authority.authority import Authority

__all__ = ["Authority"]
