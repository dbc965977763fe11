"""Ways to spoil an argument."""

import numpy as np

ODD_VALUES = [
    None,
    "x",
    b"x",
    -1,
    0,
    1,
    2.5,
    10**6,
    2**62,
    -(2**62),
    10**30,
    np.nan,
    np.inf,
    True,
    [],
    {},
    (),
    [[1], [1, 2]],
    [None],
    np.zeros((0, 0)),
    object(),
]


def spoilt(value, rng):
    """Another value, of the wrong kind, shape, type or range."""
    if isinstance(value, np.ndarray) and value.size and rng.random() < 0.8:
        changed = value.copy()
        extremes = (
            [np.nan, np.inf, -np.inf, 1e308, -1.0]
            if value.dtype.kind == "f"
            else [-1, value.max() + 1, 2**31 - 1]
        )
        changed.flat[rng.integers(value.size)] = rng.choice(extremes)
        return [
            changed,
            changed,
            changed,
            value[:-1],
            value[..., :-1],
            value[:0],
            value[None],
            value.T,
            value[::-1],
            value.ravel(),
            value.astype(np.int8),
            value.astype(complex),
            value.astype(str),
            value.astype(object),
            np.concatenate([value, value]),
        ][rng.integers(15)]
    if isinstance(value, list) and value and rng.random() < 0.7:
        return [spoilt(value[0], rng), *value[1:]]
    return ODD_VALUES[rng.integers(len(ODD_VALUES))]


def with_one_spoilt(arguments, rng):
    name = list(arguments)[rng.integers(len(arguments))]
    return arguments | {name: spoilt(arguments[name], rng)}, name
