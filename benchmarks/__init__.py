"""evojax-es beside its peers. Run `python -m benchmarks`."""
