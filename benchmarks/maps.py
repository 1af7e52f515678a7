"""Self-organizing maps beside faiss and fastersom. The answer is the quantization error."""

from functools import partial

import numpy as np

from benchmarks.job import Job, Trial


def clusters(samples, dimension, side):
    """Data around 50 centres, and a codebook of nearby vectors."""
    generator = np.random.default_rng(0)
    centres = 2 * generator.standard_normal((50, dimension), np.float32)
    points = centres[generator.integers(50, size=samples + side**2)]
    points += generator.standard_normal(points.shape, np.float32)
    return points[:samples], points[samples:]


def to_the_card(library, data):
    if library == "fastersom":
        import torch

        return torch.as_tensor(data, device="cuda")
    import jax

    return jax.device_put(data)


def lookup(library, samples, dimension, side, on_card=False):
    on_host, codebook = clusters(samples, dimension, side)
    data = to_the_card(library, on_host) if on_card else on_host
    if library == "faiss":
        import faiss

        def find(_):
            return faiss.knn(data, codebook, 1)[1][:, 0]
    elif library == "fastersom":
        from fastersom import SOM

        som = SOM.from_weights(codebook, side, side)

        def find(_):
            return som.predict(data)
    else:
        import evojax_es as es

        def find(_):
            return np.asarray(es.som.bmu(codebook, data))

    return Trial(find, lambda units: float(np.linalg.norm(on_host - codebook[units], axis=1).mean()))


def training(library, samples, dimension, side, on_card=False):
    data, _ = clusters(samples, dimension, side)
    data = to_the_card(library, data) if on_card else data
    if library == "fastersom":
        from fastersom import SOM

        return Trial(
            lambda turn: SOM(side, side, 10, random_state=turn).fit(data), lambda som: som.quantization_error(data)
        )
    import jax

    import evojax_es as es

    return Trial(
        lambda turn: np.asarray(es.som.train(jax.random.key(turn), data, (side, side)).codebook),
        lambda codebook: float(es.som.quantization_error(codebook, data)),
    )


def jobs():
    for samples, dimension, side in [(100_000, 64, 32), (33_333, 7, 13)]:
        for name, make, peers in [("bmu", lookup, ["faiss", "fastersom"]), ("train", training, ["fastersom"])]:
            contenders = {
                library: partial(make, library, samples, dimension, side) for library in ["evojax-es", *peers]
            }
            yield Job("maps", f"`som.{name}`, {samples:,} × {dimension}, {side}×{side} units", contenders, rounds=5)
