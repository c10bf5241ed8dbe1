"""Groups the examples of a request."""

from collections.abc import Iterator, Sequence

_PADDED_TOKENS = 8192


def batches_by_length(lengths: Sequence[int], most: int = _PADDED_TOKENS) -> Iterator[list[int]]:
    """Groups positions so that a padded batch stays small, however long one sentence is.

    >>> list(batches_by_length([3, 9000, 2]))
    [[2, 0], [1]]
    """
    batch = list[int]()
    for place in sorted(range(len(lengths)), key=lengths.__getitem__):
        if batch and (len(batch) + 1) * max(lengths[place], 1) > most:
            yield batch
            batch = []
        batch.append(place)
    if batch:
        yield batch
