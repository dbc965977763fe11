"""How the next state is drawn: with no memory, on a tree of histories, or with rays."""
