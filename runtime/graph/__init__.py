"""The graph form, `sum of f_k(L_k u + b_k)`, which holds any term, constraint or set with a linear map."""
