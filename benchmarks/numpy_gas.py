"""The genetic algorithms that no library has, in NumPy with their defaults, on the trap. Each call is one run."""

import numpy as np

TRAP = np.array([3, 2, 1, 0, 8])


def objective(x):
    return TRAP[x.reshape(len(x), x.shape[1] // 4, 4).sum(axis=2)].sum(axis=1)


def tournament(generator, loss, shape):
    one, other = generator.integers(len(loss), size=(2, *shape))
    return np.where(loss[one] <= loss[other], one, other)


def one_point(generator, couples, length):
    return (np.arange(length) >= generator.integers(1, length, (couples, 1))) & (generator.random((couples, 1)) < 0.7)


def mutate(generator, x):
    """Only the flips are drawn, which is several times faster than a draw for each bit."""
    x.ravel()[generator.integers(x.size or 1, size=generator.binomial(x.size, 1 / x.shape[1]))] ^= True
    return x


def breed(generator, x, loss):
    parents = x[tournament(generator, loss, (2, len(x) // 2))]
    crossed = (parents[0] ^ parents[1]) & one_point(generator, len(x) // 2, x.shape[1])
    return mutate(generator, (parents ^ crossed).reshape(x.shape))


def gasom(generator, length, evaluations, size=100, side=10, reseeds=20):
    from scipy.stats import rankdata

    def match(units, x):
        return ((units**2).sum(axis=1) / 2 - x.astype(np.float32) @ units.T).argmin(axis=1)

    places = np.array(list(np.ndindex(side, side)), np.float32)
    squares = ((places[:, None] - places) ** 2).sum(axis=2)
    pool = generator.random((2000, length)) < 0.5
    data = pool.astype(np.float32)
    units = data[: side**2]
    for radius in np.geomspace(side / 2, 0.5, 20).tolist():
        weights = np.exp(-squares / (2 * radius**2))[match(units, data)]
        units = weights.T @ data / weights.sum(axis=0)[:, None]
    owners = match(units, pool)
    pool, sizes = pool[np.argsort(owners)], np.bincount(owners, minlength=side**2)
    starts, visits = np.cumsum(sizes) - sizes, np.zeros(side**2, int)
    x, f, neurons = pool[:0], np.zeros(0, int), np.zeros(0, int)
    new = generator.random((size, length)) < 0.5
    while visits.sum() + len(new) <= evaluations:
        x, f, neurons = np.vstack([new, x]), np.append(objective(new), f), np.append(match(units, new), neurons)
        visits += np.bincount(neurons[: len(new)], minlength=side**2)
        sums = rankdata(-f) + rankdata(visits[neurons])
        kept = np.argsort(np.where(np.arange(len(f)) == f.argmax(), 0, sums), kind="stable")[:size]
        x, f, neurons, sums = x[kept], f[kept], neurons[kept], sums[kept]
        missing = round(size * (1 - visits.sum() / evaluations)) - len(np.unique(neurons))
        least = np.argsort(np.where(sizes > 0, visits, evaluations))[: np.clip(missing, 0, reseeds)]
        new = np.vstack([breed(generator, x, sums), pool[starts[least] + generator.integers(sizes[least])]])
    return f.max()


def elooms(generator, length, evaluations, size=100):
    x = generator.random((size, length)) < 0.5
    f, made = objective(x), size
    desired, evidence = np.full(x.shape, 0.5, np.float32), np.ones(x.shape, np.float32)
    while made + size <= evaluations:
        unpaired, couples, gains, base = np.arange(size), [], (2 * desired - 1) / length, 1 - desired.mean(axis=1)
        for _ in range(20):
            generator.shuffle(unpaired)
            met, odd = unpaired[: len(unpaired) // 2 * 2].reshape(2, -1), unpaired[len(unpaired) // 2 * 2 :]
            chances = base[met] + np.einsum("ijk,ijk->ij", gains[met], x[met[::-1]])
            mated = generator.random(met.shape[1]) < chances[0] * chances[1]
            couples.append(met[:, mated])
            if len(unpaired := np.append(met[:, ~mated], odd)) < 2:
                break
        if not (couples := np.hstack(couples)).size:
            break
        own, mate = couples.ravel(), couples[::-1].ravel()
        taken = np.tile(generator.integers(2, size=(couples.shape[1], length), dtype=bool), (2, 1))
        children = mutate(generator, x[own] ^ (x[own] ^ x[mate]) & taken)
        values, made = objective(children), made + len(own)
        evidence[own] += taken
        desired[own] += taken * ((x[mate] == (values > f[own])[:, None]) - desired[own]) / evidence[own]
        inherited = np.where(taken, desired[mate], desired[own])
        kept = np.argsort(-np.append(f, values), kind="stable")[:size]
        pools = (x, children), (f, values), (desired, inherited), (evidence, np.ones_like(inherited))
        x, f, desired, evidence = (np.concatenate(pool)[kept] for pool in pools)
    return f.max()


DEPTHS = np.log2(np.arange(1, 16)).astype(int)


def random_trees(generator, count):
    """0 is no node, 1 everyone, 2 to 4 the combinations, and 5 + 3 · method + share the rest."""
    shape = count, 15
    trees = np.where(generator.random(shape) < 0.25, generator.integers(2, 5, shape), generator.integers(5, 23, shape))
    trees[generator.random(shape) < np.array([0, 0.3, 0.5, 1])[DEPTHS]] = 1
    for first in (1, 3, 7):
        above = trees[:, first // 2 : first]
        trees[:, first : 2 * first + 1 : 2] *= above > 1
        trees[:, first + 1 : 2 * first + 1 : 2] *= (above > 1) & (above < 5)
    return trees


def cross_trees(generator, own, other):
    heights = (other > 0).astype(int)
    for first in (7, 3, 1):
        heights[:, first // 2 : first] += (
            heights[:, first : 2 * first + 1].reshape(len(own), first // 2 + 1, 2).max(axis=2)
        )
    target = (generator.random(own.shape) * (own > 0)).argmax(axis=1)[:, None]
    source = (generator.random(own.shape) * (heights > 0) * (heights <= 4 - DEPTHS[target])).argmax(axis=1)[:, None]
    below, number = np.maximum(DEPTHS - DEPTHS[target], 0), np.arange(1, 16)
    origin = (source - target << below) + number - 1
    return np.where(
        number >> below == target + 1, np.take_along_axis(other, origin.clip(0, 14), 1) * (origin < 15), own
    )


def sasadips(generator, length, evaluations, size=100):
    x, trees, rows = generator.random((size, length)) < 0.5, random_trees(generator, size), np.arange(size)
    f, slope = objective(x), 0
    for _ in range(evaluations // size - 1):
        first, ring = tournament(generator, -f, (size,)), generator.permutation(size)
        candidates = ring[(np.argsort(ring)[first, None] + np.r_[-16:0, 1:17]) % size]
        words, ranks = np.packbits(x, axis=1), np.argsort(np.argsort(-f))[candidates]
        distances = np.bitwise_count(words[candidates] ^ words[first, None]).sum(axis=2, dtype=int)
        luck = generator.standard_exponential((3, size, 32))
        priorities = np.stack(
            [ranks, luck[0], luck[1] / (size - ranks), luck[2] / f[candidates], distances, -distances]
        )
        below = np.ones((size, 8, 32), bool)
        for start in (3, 1, 0):
            code, left, right = trees[first, start : 2 * start + 1], below[:, ::2], below[:, 1::2]
            kind = code[..., None]
            combined = np.where(kind == 2, left | right, left & (right == (kind == 3)))
            below = np.where(combined.any(axis=2, keepdims=True), combined, left) | (kind < 2)
            who, node = np.nonzero(code >= 5)
            (method, share), members = np.divmod(code[who, node] - 5, 3), left[who, node]
            order = np.argsort(np.where(members, priorities[method, who], np.inf), axis=1)
            counts = -(-members.sum(axis=1) // np.array([2, 4, 10])[share])
            below[who[:, None], node[:, None], order] = np.arange(32) < counts[:, None]
        second = candidates[rows, (generator.random((size, 32)) * below[:, 0]).argmax(axis=1)]
        children = mutate(generator, x[first] ^ (x[first] ^ x[second]) & one_point(generator, size, length))
        values, inherited = objective(children), trees[first]
        slow, mutates = values - np.maximum(f[first], f[second]) <= slope, generator.random(size) < 0.1
        inherited[slow] = cross_trees(generator, inherited[slow], trees[second[slow]])
        inherited[mutates] = cross_trees(generator, inherited[mutates], random_trees(generator, mutates.sum()))
        kept, slope = np.argsort(-np.append(values, f), kind="stable")[:size], max(values.max() - f.max(), 0)
        x, f, trees = (np.concatenate(pool)[kept] for pool in ((children, x), (values, f), (inherited, trees)))
    return f.max()


def gps(generator, length, evaluations):
    small, populations, made, best = 16, {}, {}, 0
    while sum(made.values()) + (size := small * (1 + (made.get(2 * small, 0) < made.get(small, 0)))) <= evaluations:
        old = populations.get(size)
        x = breed(generator, old[0], -old[1]) if old else generator.random((size, length)) < 0.5
        f = objective(x)
        if old:
            x[f.argmin()], f[f.argmin()] = old[0][old[1].argmax()], old[1].max()
        populations[size], made[size], best = (x, f, f.mean()), made.get(size, 0) + size, max(best, f.max())
        passed = 2 * small in populations and populations[2 * small][2] > populations[small][2]
        small *= 2 if passed or (size == small and f.min() == f.max()) else 1
    return best
