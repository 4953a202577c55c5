"""Programs and files that work with Daglane 0.1, and so must work with every later release."""
