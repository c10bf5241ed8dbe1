"""The ids with which every written vocabulary begins."""

END, UNKNOWN = 0, 1
"""`END` also stands before the first word."""
MARKS = ("<end>", "<unknown>")
COPIES = tuple(f"<copy {number}>" for number in range(1, 17))
"""In a vocabulary that can copy, these come next. See `copying`."""
