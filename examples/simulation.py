"""A SciPy simulation as a host objective: find the spring and the damper behind a measured motion."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy.integrate import solve_ivp

import evojax_es as es


def motion(stiffness, damping):
    times = np.linspace(0, 5, 30)
    return solve_ivp(lambda _, y: [y[1], -stiffness * y[0] - damping * y[1]], (0, 5), [1, 0], t_eval=times).y[0]


def misfit(x, measured):
    return np.mean((motion(**x) - measured) ** 2)


space = {"stiffness": es.Real(1, 10), "damping": es.Real(0.01, 2, log=True)}
problem = es.Problem(misfit, space, args=(motion(4, 0.3),), host=True)

if __name__ == "__main__":
    with ThreadPoolExecutor() as executor:  # or a pool of processes, or a cluster's executor
        result = es.run(problem, es.CMAES(), target=1e-8, evaluations=1000, executor=executor)
    print(result, result.x)
    assert abs(result.x["stiffness"] - 4) < 0.01
