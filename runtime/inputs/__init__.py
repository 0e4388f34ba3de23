"""How x is held and read: in memory, in place, sparse, or as the inner products of samples."""
