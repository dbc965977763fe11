"""`factored.fit`."""

from mcesid.api.factored.model import FactoredModel
from mcesid.api.logs import Logs, episodes_of
from mcesid.base.kernels import make_team
from mcesid.base.progress import working
from mcesid.factored.factor_specs import Interactions, Monotone, Parents, factor_specs
from mcesid.factored.fitting import fit_factors
from mcesid.factored.schema import schema_of


def fit(
    logs: Logs,
    history: int | str = "auto",
    interactions: Interactions = "auto",
    parents: Parents | None = None,
    monotone: Monotone | None = None,
    *,
    threads: int | None = None,
    progress: bool | None = None,
) -> FactoredModel:
    """A maximum-entropy conditional for each column, with its inputs chosen from the logs.

    The endings, the logging policy and the logs' reward are fitted in the same way.

    Args:
        logs: Logs with any number of observation, action and covariate columns.
        history: How many earlier steps a column may read beside the present one. With "auto",
            each looks as far back as helps, up to 12 steps.
        interactions: "auto" to search for inputs that act together; the most such groups that a
            column may have, so 0 for none; or a list of the pairs and triples of columns to use.
        parents: The only columns that a column may read, as in `{"status": ["status", "age"]}`.
            Its own value and the action are read only if they are listed.
        monotone: Directions, as in `{("status", "age"): +1}`: with the other inputs fixed, a
            greater age never makes a lower next status likelier.
        threads: How many to use; by default, one for each processor.
        progress: Whether to show a progress line; by default, on a terminal.
    """
    episodes, team = episodes_of(logs), make_team(threads)
    episodes.require_transitions()
    schema = schema_of(episodes)
    specs = factor_specs(schema, history, interactions, parents, monotone)
    with working("fit", progress) as on_progress:
        return FactoredModel(fit_factors(schema, episodes, specs, team, on_progress))
