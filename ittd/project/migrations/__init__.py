"""One-time migrations of a project from a released format to the current one. Each is atomic."""
