"""How a part declares its settings, and those that every algorithm has."""
