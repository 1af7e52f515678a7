"""`run`, and the scheduler that advances blocks of runs to their budget."""
