"""Which first step size and how many offspring suit Rastrigin's function? 384 runs decide."""

import evojax_es as es

problem = es.problems.rastrigin(10)
grid = {"step_size": [0.01, 0.1, 0.3], "offspring": [50, 200]}
sweep = es.sweep(problem, es.MMES(), grid=grid, seeds=64, evaluations=20_000)
print(sweep.summary().to_string(index=False))
