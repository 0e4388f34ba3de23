"""Arrays in, arrays out: everything that an emitted module needs, and nothing of the compiler."""
