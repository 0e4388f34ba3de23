"""The two normal forms, of sets and of generators, and how programs are brought into them."""
