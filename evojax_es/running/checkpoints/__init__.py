"""The file from which a run or a sweep goes on, and how it knows its job."""
