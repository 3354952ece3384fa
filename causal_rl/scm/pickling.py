"""Results that hold a user's lambdas, or closures for work that is put off, and still go through `pickle`."""

from typing import Any

import cloudpickle


class HoldsFunctions:
    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack, (type(self), cloudpickle.dumps(vars(self)))


def _unpack(kind: type[HoldsFunctions], packed: bytes) -> HoldsFunctions:
    restored = object.__new__(kind)
    vars(restored).update(cloudpickle.loads(packed))
    return restored
