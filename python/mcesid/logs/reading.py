"""Logs from files."""

from collections.abc import Collection, Mapping
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any

from mcesid.base.errors import InputError
from mcesid.base.executor import Client
from mcesid.logs.logs import BinsLike, Logs, SpaceLike
from mcesid.logs.read.by_parts import reduce_to_episodes
from mcesid.logs.read.in_memory import to_episodes
from mcesid.logs.read.keywords import ColumnList, Keywords, as_list
from mcesid.logs.read.parquet import ParquetSource
from mcesid.logs.read.periods import Period
from mcesid.logs.read.table import Column, FileOptions, read_table
from mcesid.logs.read.totals import without_totals
from mcesid.spaces.labels import Label

if TYPE_CHECKING:
    import dask.dataframe


def read_logs(
    path: ParquetSource,
    *,
    observation: ColumnList,
    action: ColumnList = None,
    episode: ColumnList = None,
    step: ColumnList = None,
    reward: Column | None = None,
    logged_by: Column | None = None,
    terminated: ColumnList = None,
    truncated: Column | None = None,
    outcome: Column | None = None,
    ending: str = "auto",
    next_observation: ColumnList = None,
    count: Column | None = None,
    weights: Column | None = None,
    covariates: ColumnList = None,
    categorical: ColumnList = None,
    gaps: str = "auto",
    period: Period | None = None,
    step_format: str | None = None,
    bins: BinsLike | None = None,
    bin_labels: str = "values",
    missing: Label | Collection[Label] | Mapping[Column, Any] = (),
    state_space: SpaceLike | None = None,
    action_space: SpaceLike | None = None,
    delimiter: str | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    encoding: str = FileOptions.encoding,
    sheet: str | None = None,
) -> Logs:
    """Logs from a table in which a row holds an observation and the action taken after seeing it.

    Columns go by name, in any case, or by position from 0.

    Args:
        path: A delimited text file, a spreadsheet, or a Stata, SPSS, SAS, MATLAB, Feather or JSON
            file, by its suffix. Parquet may also be a folder, a pattern or a list of files.
        observation: The column or columns of the state.
        action: The column or columns of the action. Omit it if there are no controls.
        episode: The column or columns that name a row's episode; by default, any called `episode`.
            With none, the table is one record, cut where a row is terminated or truncated.
        step: What orders an episode's rows: numbers, dates, an ordered categorical, or several
            columns such as the year and the month. By default it is any column called `step`, or
            else the table's order. An empty list uses no column, here and in `episode`.
        reward: What each step paid.
        logged_by: The name of the policy that ran each episode.
        terminated: True where an episode really ended, and was not just cut off. Several columns
            are competing ways to end, and give the outcomes their names.
        truncated: True where a record was cut off without ending.
        outcome: How an episode ended. Without `terminated`, a filled cell marks the ending.
        ending: What a terminated row is: "state" for the last observation, "action" for a step
            whose action ended the episode, or "auto" to tell from the rows.
        next_observation: The columns of the next state, if each row is a whole transition.
        count: How often each such transition, or else each whole episode, was seen.
        weights: Each episode's survey weight. Only their ratios matter.
        covariates: Columns that a model is told and does not predict.
        categorical: Columns whose cells are names. They are taken as typed, with no order.
        gaps: "split" or "join" at a gap in `step` of over one and a half periods. "auto" splits
            regular steps where some are missing, and refuses uneven ones. With a `period`, "unseen"
            takes the rows for visits, and "held" for changes. "auto" then takes them for changes
            if no row repeats the state before it.
        period: The length of one step, for rows at uneven times: a number in the units of `step`,
            or for dates a length such as "7D" or "1MS". A horizon then counts periods.
        step_format: A `strptime` format for the steps, such as "%m.%Y".
        bins: A count of equal bins or their edges, for all observation columns or as a mapping
            from column. The outer bins are open-ended.
        bin_labels: "values" labels a bin by its midpoint and lets any reading stand for its bin.
            "numbers" counts the bins from 0.
        missing: Labels that mean no value, as a mapping from column. Without one, they apply to
            every column but the episodes and the steps.
        state_space: A count of states, their labels in order, or a grid's shape.
        action_space: The same for the actions.
        delimiter: The character between cells. By default it is found from the file.
        header: Whether the table has a header, where the file does not show it.
        decimal: The decimal mark, "." or ",", where the file does not show it.
        encoding: The encoding of a text file.
        sheet: The name of a spreadsheet's sheet, if several have the columns.
    """
    arguments = locals()
    keywords = Keywords(**{field.name: arguments[field.name] for field in fields(Keywords)})
    if decimal not in (None, ".", ","):
        raise InputError(f"decimal must be '.' or ',', not {decimal!r}.")
    wanted = [column for named in keywords.named().values() for column in named]
    options = FileOptions(delimiter, header, decimal, encoding, sheet)
    may_be_empty = as_list(action) + as_list(reward) + as_list(outcome)
    episodes = to_episodes(
        without_totals(read_table(path, wanted, options, may_be_empty)), keywords
    )
    stated = {name: value for name, value in vars(options).items() if value is not None}
    return Logs(replace(episodes, reading=(episodes.reading or {}) | stated))


def reduce_logs(
    source: "ParquetSource | dask.dataframe.DataFrame",
    *,
    client: "Client | None" = None,
    **columns: Any,
) -> Logs:
    """Logs larger than memory, counted partition by partition.

    The result keeps the counts of transitions, and where episodes begin and end, but not the
    episodes themselves, which may span partitions.

    Args:
        source: A Parquet file, folder, pattern or list of files, or a Dask frame.
        client: A Dask client or a `concurrent.futures` executor to spread the work over.
        **columns: The keywords of `Logs.from_frame`, apart from `covariates` and `period`.
    """
    return Logs(reduce_to_episodes(source, Keywords(**columns), client))


def read_like(reading: dict[str, Any] | None, path: ParquetSource, changes: dict[str, Any]) -> Logs:
    """A file, read as the one that a model was fitted to was."""
    keywords = (reading or {}) | changes
    if "observation" not in keywords:
        raise InputError(
            "This model was not fitted to a table, so it remembers no columns. Name them: "
            "observation (--observation), and any others."
        )
    return read_logs(path, **keywords)
