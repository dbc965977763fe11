"""Feature blocks to terms, and terms to an operator's layout."""
