"""Models, policies and results hold lambdas and closures, and still go through `pickle`."""

from typing import Any

import cloudpickle


class HoldsFunctions:
    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack, (type(self), cloudpickle.dumps(self.__getstate__() or {}))


def _unpack(kind: type[HoldsFunctions], packed: bytes) -> HoldsFunctions:
    restored = object.__new__(kind)
    vars(restored).update(cloudpickle.loads(packed))
    return restored
