"""NumPy's functions on arrays, one family to a file. Importing a family registers its rules.

To lower another function, give it a rule in its family, and a line in
`tests/draft/lowering/array_cases.txt`. A rule takes the arguments that it understands, under
NumPy's names, and refuses any other.
"""

from matrixlog.program.lower.rules import binning as binning
from matrixlog.program.lower.rules import choices as choices
from matrixlog.program.lower.rules import creation as creation
from matrixlog.program.lower.rules import joins as joins
from matrixlog.program.lower.rules import neighbours as neighbours
from matrixlog.program.lower.rules import products as products
from matrixlog.program.lower.rules import scalars as scalars
from matrixlog.program.lower.rules import sorting as sorting
from matrixlog.program.lower.rules import statistics as statistics
from matrixlog.program.lower.rules import ufunc_methods as ufunc_methods
from matrixlog.program.lower.rules import views as views
