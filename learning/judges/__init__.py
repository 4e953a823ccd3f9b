"""The three prompts: the reviewer, the proposer and the grader. Only `stored` uses the database."""
