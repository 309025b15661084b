"""The speed and learning tables."""
