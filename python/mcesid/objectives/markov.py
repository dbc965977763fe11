class RatioPotentials:
    pass
