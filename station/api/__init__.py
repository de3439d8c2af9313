"""HTTP: the table of operations, the way of a request, sessions and the ops listener."""
