"""Python's and NumPy 2's arithmetic for compiled code.

numba computes every integer in 64 bits and does not distinguish a Python number from a NumPy scalar. This package
replaces its typing and its code for operators, ufuncs and the numeric built-ins:

- `scalar_types` has the types that record whether a number is Python's or NumPy's;
- `inference` is the type inference that uses them, with `operations` and `boundaries` for its rules;
- `kernels`, `functions`, `integers`, `floats` and `conversion` emit the code for one number;
- `lowering` rewrites the typed code so that numba's own functions see only numba's own types.
"""
