"""What a descent needs of the coordinates that it works in, and the usual ones: the features."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from jaxface._math.arrays import AnyArray
from jaxface.softmax import objective, precondition
from jaxface.softmax.curvature import Point
from jaxface.softmax.ladder import Rung
from jaxface.softmax.objective import Evaluation, Problem
from jaxface.softmax.survey import Survey

# (an evaluation, its constrained gradient) -> an estimate of Newton's step
Smoother = Callable[[Evaluation, AnyArray], AnyArray]


class Space(Protocol):
    @property
    def problem(self) -> Problem:
        """Its rows, times the parameters, give the logits."""

    @property
    def survey(self) -> Survey:
        """The scales of the rows and of the features."""

    def at_prior(self) -> tuple[AnyArray, Evaluation]:
        """Returns the best parameters that have no weights, and their evaluation."""

    def evaluate(self, parameters: AnyArray) -> Evaluation: ...

    def size(self, direction: AnyArray) -> AnyArray:
        """Returns |W|^2 of a change in the parameters."""

    def blur(self, parameters: AnyArray, here: Evaluation) -> AnyArray:
        """Returns the error in the logits that is due to these coordinates."""

    def smoother(self, point: Point, rung: Rung) -> Smoother: ...


class Features(NamedTuple):
    """The parameters are the weights themselves."""

    problem: Problem
    survey: Survey

    def at_prior(self) -> tuple[AnyArray, Evaluation]:
        return objective.at_prior(self.problem)

    def evaluate(self, parameters: AnyArray) -> Evaluation:
        return objective.evaluate(self.problem, parameters)

    def size(self, direction: AnyArray) -> AnyArray:
        return (direction[:, :-1] ** 2).sum()

    def blur(self, parameters: AnyArray, here: Evaluation) -> AnyArray:
        return 0

    def smoother(self, point: Point, rung: Rung) -> Smoother:
        inverse = precondition.at(point, rung)
        return lambda _, gradient: inverse(gradient)
