"""What a model, or a fit, reads of a table."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from fwdbwd.data.design import Inputs, covariates_in, sources_of
from fwdbwd.data.lags import Lag, lagged_in
from fwdbwd.data.times import Interval, with_times_read
from fwdbwd.data.values import Values, as_array
from fwdbwd.support.checks import Floats

if TYPE_CHECKING:
    from fwdbwd.data.columns import Roles

_LEAST_DATE = 180_000  # as a number


class Wanted(NamedTuple):
    columns: tuple[Any, ...] | None = None  # the observed ones, if it knows them by name
    n_columns: int | None = None  # otherwise how many, if it knows that
    numbers: bool = True  # whether the observations must be numbers
    inputs: Inputs = ()
    groups: tuple[Any, ...] = ()  # the covariates that may also name the sequences

    @property
    def sources(self) -> Inputs:
        return sources_of(self.inputs)

    @property
    def covariates(self) -> tuple[Any, ...]:
        return covariates_in(self.inputs, self.columns)

    @property
    def time(self) -> Any:
        """The column of times, for a model whose rows are not steps."""
        return next((each.column for each in self.inputs if isinstance(each, Interval)), None)

    @property
    def named(self) -> tuple[Any, ...]:
        return (*(self.columns or ()), *self.covariates)

    def clocks_among(self, columns: Mapping[Any, Values]) -> list[Any]:
        """The covariates that may hold dates, and so may be all that shows the order of the rows."""
        firsts = {
            name: as_array(columns[name][:1])
            for name in self.covariates
            if name in columns and self.time is None
        }
        return [
            name
            for name, cell in firsts.items()
            if cell.dtype.kind in "MOU" or (cell.dtype.kind in "iuf" and (cell > _LEAST_DATE).any())
        ]

    def read_in(self, covariates: dict[Any, Any], before: Floats | None = None) -> dict[Any, Any]:
        """The covariates with their times read. before: as for `read`."""
        lagged, lag = lagged_in(self.sources)[0], Lag(self.time, 0)
        earlier = before[..., lagged.index(lag)] if before is not None and lag in lagged else None
        return with_times_read(covariates, self.inputs, earlier)

    def chosen_by(self, roles: "Roles") -> tuple[tuple[Any, ...], list[str]]:
        """The observed columns, and warnings about those that are left out."""
        from fwdbwd.data.columns import Holds

        if self.columns:
            return self.columns, []
        only_lagged = tuple(name for name in self.covariates if name not in self.sources)
        if only_lagged and not roles.has_data:
            return only_lagged, []
        chosen = roles.data(self.n_columns, Holds.NUMBERS if self.numbers else Holds.ANYTHING)
        return chosen, roles.left_out(chosen)
