"""A constrained design with a real, an integer and a categorical variable."""

import jax.numpy as jnp

import evojax_es as es

PRICE = jnp.array([1.0, 1.4, 2.5, 4.0])
STRENGTH = jnp.array([20.0, 35.0, 50.0, 70.0])


def tank(x):
    thickness = x["plates"] / 16
    cost = PRICE[x["alloy"]] * thickness * x["radius"] ** 2
    stress = x["radius"] / (thickness * STRENGTH[x["alloy"]])
    volume = (x["radius"] / 50) ** 3
    return es.Evaluation(cost, constraints=jnp.array([stress - 1, 1 - volume]))


space = {"plates": es.Integer(1, 99), "radius": es.Real(10, 200), "alloy": es.Categorical(4)}
problem = es.Problem(tank, space)

if __name__ == "__main__":
    result = es.run(problem, evaluations=30_000)
    print(result, {name: value.item() for name, value in result.x.items()})
