"""Starts the product as a user would. The tests of every release share this package."""
