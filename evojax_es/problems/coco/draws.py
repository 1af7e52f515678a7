"""The random numbers from which COCO has made its instances since 2009. Each call starts afresh from its seed."""

import numpy as np

_MULTIPLIER, _MODULUS = 16807, 2**31 - 1
_WARM_UP, _TABLE_SIZE = 8, 32
_SLOT_WIDTH = 1 + 2**31 // _TABLE_SIZE


def uniform(seed: int, count: int) -> np.ndarray:
    """In (0, 1), from Park and Miller's minimal standard generator, with the shuffle of Bays and Durham."""
    states = [seed := seed * _MULTIPLIER % _MODULUS for _ in range(_WARM_UP + _TABLE_SIZE + count)]
    table = states[_WARM_UP : _WARM_UP + _TABLE_SIZE][::-1]
    drawn, shuffled = table[0], []
    for state in states[_WARM_UP + _TABLE_SIZE :]:
        slot = drawn // _SLOT_WIDTH
        drawn, table[slot] = table[slot], state
        shuffled.append(drawn)
    return np.array(shuffled) / _MODULUS


def normal(seed: int, count: int) -> np.ndarray:
    """Standard normal, by the method of Box and Muller."""
    radial, angular = uniform(seed, 2 * count).reshape(2, count)
    return np.sqrt(-2 * np.log(radial)) * np.cos(2 * np.pi * angular)


def permutation(seed: int, count: int) -> np.ndarray:
    """The numbers below `count`, in a random order."""
    return np.argsort(uniform(seed, count))


def rotation(seed: int, size: int) -> np.ndarray:
    """Gram–Schmidt on normal columns, which is their QR factorization with a positive diagonal."""
    orthogonal, triangular = np.linalg.qr(normal(seed, size * size).reshape(size, size).T)
    return orthogonal * np.sign(np.diag(triangular))
