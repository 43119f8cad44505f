"""Types of heavy libraries, for the annotations of public functions.

A `type` alias is evaluated lazily, so `inspect.signature` works without importing those libraries.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import cvxpy
    import matplotlib.axes
    import matplotlib.figure
    import numpy as np
    import numpy.typing
    import pandas as pd

type ArrayLike = numpy.typing.ArrayLike
type Axes = matplotlib.axes.Axes
type CvxpyExpression = cvxpy.Expression
type CvxpyProblem = cvxpy.Problem
type DataFrame = pd.DataFrame
type FloatArray = numpy.typing.NDArray[np.float64]
type PlotFigure = matplotlib.figure.Figure
