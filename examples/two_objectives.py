"""A mixed-integer design with two objectives: a laminated beam that is light and stiff."""

import jax.numpy as jnp

import evojax_es as es


def beam(x):
    height = x["layers"] * x["ply"]
    weight, deflection = x["width"] * height, 1e6 / (x["width"] * height**3)
    return es.Evaluation(jnp.array([weight, deflection]), constraints=height - 4 * x["width"])


space = {"layers": es.Integer(2, 20), "ply": es.Categorical([1.0, 1.5, 3.0]), "width": es.Real(5, 30)}
x, f = es.run(es.Problem(beam, space), evaluations=5000).front()
for row in range(0, len(f), 20):
    print({name: round(values[row].item(), 1) for name, values in x.items()}, f[row])
assert all(x["layers"] * x["ply"] <= 4 * x["width"])
