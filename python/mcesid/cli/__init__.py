"""The command line. It turns flags into keywords, and no command asks which family a model is."""
