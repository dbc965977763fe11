class RatioPotentials: pass
