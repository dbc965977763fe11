"""The penalised likelihood, and the choice of its settings."""
