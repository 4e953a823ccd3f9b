"""What a run costs, and the most it could cost."""
