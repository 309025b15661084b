"""Importing a user's files, and knowing which ones were imported."""
