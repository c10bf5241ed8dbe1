"""The ids with which every written vocabulary begins."""

END, UNKNOWN = 0, 1
"""`END` also stands before the first word."""
MARKS = ("<end>", "<unknown>")
