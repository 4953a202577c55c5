"""Records the names that a release promises, and finds those that a later one has broken."""
