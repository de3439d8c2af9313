"""A self-contained Arkret v1 Station."""
