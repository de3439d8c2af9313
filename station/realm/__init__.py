"""A Realm's rules: one module a domain, each with its payload types, checks and reducers.

Nothing here does I/O or reads a clock. See `kind` for how a domain plugs in.
"""
