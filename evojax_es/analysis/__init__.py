"""From many runs to an answer: tables, statistics and plots."""
