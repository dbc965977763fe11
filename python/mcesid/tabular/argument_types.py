"""Names for what the functions of the discrete family take."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

import pandas as pd
from numpy.typing import ArrayLike
from scipy.sparse import sparray, spmatrix

from mcesid.spaces.support import Lattice
from mcesid.tabular.features.blocks import Block

MatrixLike: TypeAlias = ArrayLike | sparray | spmatrix | pd.DataFrame
"""A value for each transition: an array `[S, A, S]`, a sparse `[S * A, S]`, or a labelled frame."""

SupportLike: TypeAlias = Literal["auto", "full"] | Lattice | ArrayLike | sparray | spmatrix
"""The transitions that are possible: all of them, the steps of a `Lattice`, a boolean array
`[S, A, S]`, or a sparse pattern `[S * A, S]`."""

_Features: TypeAlias = Literal["auto"] | Block | ArrayLike | Callable[[Any, Any, Any], Any]
FeaturesLike: TypeAlias = _Features | Sequence[_Features]
"""Numbers that describe a transition: `"auto"`, a block from `mcesid.features`, an array
`[S, A, S, K]`, a function of the state, the action and the next state, or a list of those."""
