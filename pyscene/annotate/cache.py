"""A small least-recently-used cache that threads share."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

Value = TypeVar("Value")


class Cache(Generic[Value]):
    """Unlike `functools.lru_cache`, it lets a second caller wait for the first one's value."""

    def __init__(self, compute: Callable[[int], Value], size: int) -> None:
        self._compute, self._size, self._lock = compute, size, threading.Lock()
        self._values: dict[int, Value] = {}
        self._computing: WeakValueDictionary[int, threading.Semaphore] = WeakValueDictionary()

    def __contains__(self, key: int) -> bool:
        return key in self._values

    def __call__(self, key: int) -> Value:
        with self._lock:
            turn = self._computing.setdefault(key, threading.Semaphore())
        with turn:
            value = self._values.get(key)
            return self.put(key, self._compute(key) if value is None else value)

    def peek(self, key: int) -> Value | None:
        return self._values.get(key)

    def put(self, key: int, value: Value) -> Value:
        with self._lock:
            others = [item for item in self._values.items() if item[0] != key]
            self._values = dict([*others, (key, value)][-self._size :])
        return value
