"""What keeps a repeated call cheap."""

import threading
from typing import Any, TypeVar

Value = TypeVar("Value")


class Cache(dict[Any, Value]):
    """A dict that forgets its oldest entries. Any thread may read it, or call `keep`."""

    def __init__(self, limit: int = 2048) -> None:
        self.limit, self.lock = limit, threading.Lock()

    def keep(self, key: Any, value: Value) -> Value:
        with self.lock:
            if len(self) >= self.limit:
                del self[next(iter(self))]
            return self.setdefault(key, value)
