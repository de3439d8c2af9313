"""What the Station does, apart from HTTP: committing, reading, delivering and replicating."""

from station.authority.authority import Authority
from station.authority.clock import Clock

__all__ = ["Authority", "Clock"]
