"""Testing the claims of extensions, the only ones that the compiler takes on trust."""
