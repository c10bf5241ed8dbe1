"""Every random choice follows from the run's seed and a name, never from global state."""

import hashlib


def derive_seed(seed: int, *names: str | int) -> int:
    """A seed for one purpose, independent of those for other purposes.

    >>> derive_seed(0, "dropout") == derive_seed(0, "dropout") != derive_seed(1, "dropout")
    True
    """
    digest = hashlib.sha256("/".join(map(str, (seed, *names))).encode()).digest()
    return int.from_bytes(digest[:4], "big") % (2**31 - 1)
