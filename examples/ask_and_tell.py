"""An algorithm inside your own jit, vmap and scan."""

import jax

import evojax_es as es

problem = es.problems.rosenbrock(10)
algorithm = es.DES()


def generation(state, _):
    x, state = algorithm.ask(state)
    return algorithm.tell(state, problem.evaluate(x)), None


def solve(key):
    state, _ = jax.lax.scan(generation, algorithm.init(key, problem), length=1000)
    return state.f


print(jax.jit(jax.vmap(solve))(jax.random.split(jax.random.key(0), 8)))
