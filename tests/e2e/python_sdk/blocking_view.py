"""Lets one test drive both clients."""

import asyncio
import inspect

SPECIAL = {"__enter__": "__aenter__", "__exit__": "__aexit__", "__next__": "__anext__", "close": "aclose"}


class BlockingView:
    """Gives an object of the asynchronous client the interface of the blocking one, on a loop in another thread."""

    def __init__(self, target, loop):
        self._target, self._loop = target, loop

    def _view(self, value):
        if isinstance(value, list):
            return [self._view(item) for item in value]
        is_live = type(value).__name__.startswith("Async") or inspect.isasyncgen(value) or inspect.isroutine(value)
        return BlockingView(value, self._loop) if is_live else value

    def __getattr__(self, name):
        return self._view(getattr(self._target, name if hasattr(self._target, name) else SPECIAL.get(name, name)))

    def __call__(self, *arguments, **keywords):
        async def call():
            result = self._target(*arguments, **keywords)
            return await result if inspect.isawaitable(result) else result

        return self._view(asyncio.run_coroutine_threadsafe(call(), self._loop).result())

    def __enter__(self):
        return self.__getattr__("__enter__")()

    def __exit__(self, *error):
        return self.__getattr__("__exit__")(*error)

    def __iter__(self):
        return self

    def __next__(self):
        try:
            return self.__getattr__("__next__")()
        except StopAsyncIteration:
            raise StopIteration from None
