"""Who may spend, and what was spent."""
