"""How large a program may be. Each limit is far above real use."""

MAX_CHARACTERS = 250_000  # of a file together with its imports
MAX_IMPORT_DEPTH = 32
MAX_ESTIMATORS = 100
MAX_DECLARATIONS = 200  # of names in one estimator
MAX_DEPTH = 64  # of any tree, so that later stages may recurse freely
MAX_NODES = 5_000  # of one estimator, once named sets and outputs are written out
MAX_INDICES = 8  # in force at once
MAX_WORD_LENGTH = 100  # of a name or a number
MAX_INTEGER = 10**9  # as a size, a position or an offset
MAX_EXPONENT = 100  # nested powers multiply
MAX_PROOF_STEPS = 2_000_000  # function calls in the algebra for one estimator
MAX_EXACT_BITS = 1_000_000  # of a power that the algebra works out
