"""Goal tasks: agents that walk or drive through a map, each to a target of its own."""
