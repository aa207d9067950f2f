"""The names of the criteria, in a separate module so that command-line help does not import NumPy."""

from typing import Literal

CriterionName = Literal["jmi", "mrmr", "cmim", "disr", "jmim", "miq", "mifs", "mim"]
DEFAULT_TOP = 20  # default number of factors to rank
