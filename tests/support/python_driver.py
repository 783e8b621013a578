"""The Python package's driver, as support/clients.py describes. Its argument is `blocking` or `asyncio`."""

import asyncio
import json
import sys
import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import pymysql
import redis
import redis.asyncio
from pymysql.constants import CLIENT
from pymysql.cursors import DictCursor

from cachewarden import AsyncCache, Breaker, Cache, Entry, LocalCache, OutcomeUnknown, Settings, WriteRefused

Request = dict[str, Any]
DURATIONS = {"ttl", "absent_ttl", "tag_ttl", "lease", "load_wait", "pause", "max_lag", "timeout", "send_timeout"}


class Text:
    @staticmethod
    def dumps(value: str | None) -> bytes:
        return b"\xff" if value is None else value.encode()

    @staticmethod
    def loads(data: bytes) -> str | None:
        return None if data == b"\xff" else data.decode()


def in_seconds(settings: Request) -> Request:
    return {
        name: in_seconds(value) if isinstance(value, dict) else value / 1000 if name in DURATIONS else value
        for name, value in settings.items()
    }


def describe(error: Exception) -> str:
    if isinstance(error, WriteRefused):
        return f"refused ({error})"
    return f"unknown ({error})" if isinstance(error, OutcomeUnknown) else f"failed ({error!r})"


class Application:
    def __init__(self, request: Request, loop: asyncio.AbstractEventLoop | None) -> None:
        settings = in_seconds(request["settings"])
        server = settings.pop("redis")
        groups: dict[str, Callable[..., object]] = {"breaker": Breaker, "local_cache": LocalCache}
        groups["kafka"] = lambda brokers: {"bootstrap.servers": brokers}
        settings |= {name: group(**settings[name]) for name, group in groups.items() if name in settings}
        library: Any = redis.asyncio if loop else redis
        kind = library.RedisCluster if request["cluster"] else library.Redis
        timeout = server.get("timeout", 60)
        self.client = kind.from_url(server["url"], socket_timeout=timeout, socket_connect_timeout=timeout)
        self.cache: Any = (AsyncCache if loop else Cache)(self.client, Settings(**settings), serializer=Text)
        self.loop = loop
        self.mysql = request["mysql"]
        self.database = ThreadPoolExecutor(40)
        self.own = threading.local()
        self.connections: list[Any] = []

    def query(self, sql: str) -> Any:
        if not hasattr(self.own, "connection"):
            options: Request = {"host": "127.0.0.1", "autocommit": True, "client_flag": CLIENT.MULTI_STATEMENTS}
            self.own.connection = pymysql.connect(**options, **self.mysql)
            self.connections.append(self.own.connection)
        with self.own.connection.cursor() as cursor:
            cursor.execute(sql)
            rows = cursor.fetchall()
            while cursor.nextset():
                rows = cursor.fetchall() if cursor.description else rows
        return rows

    def load(self, function: Callable[[], object]) -> Any:
        future = self.database.submit(function)
        return asyncio.wrap_future(future) if self.loop else future.result()

    def prepare(self, request: Request) -> tuple[Callable[[], Any], Callable[[Any], str]]:
        """The call, and what turns its result into an outcome."""
        options: Request = {name: request[name] for name in ("tags", "filter", "item") if name in request}
        options |= {name: request[f"{name}_ms"] / 1000 for name in ("ttl", "stale") if f"{name}_ms" in request}
        source = "cache"

        def one() -> str | None:
            nonlocal source
            rows = self.query(request["sql"])
            source = "loader"
            return str(rows[0][0]) if rows else None

        def many(ids: list[int]) -> dict[int, str]:
            return {
                id_: str(value) for id_, value in self.query(request["sql"].replace("$ids", ",".join(map(str, ids))))
            }

        match request["call"]:
            case "fetch":
                call = partial(self.cache.fetch, request["key"], partial(self.load, one), **options)
                return call, lambda value: f"absent {source}" if value is None else f"ok {source} {value}"
            case "fetch_many":
                keys = {id_: request["key"].replace("$id", str(id_)) for id_ in request["ids"]}
                call = partial(self.cache.fetch_many, keys, lambda ids: self.load(partial(many, ids)), **options)
                return call, lambda values: "ok " + ",".join(values.get(id_, "-") for id_ in request["ids"])
            case "invalidate":
                entries = [Entry(**{"key": "unused"} | entry) for entry in request["entries"]]
                return partial(self.cache.invalidate, *entries), lambda _: "ok"
            case _ if "wait_ms" in request:
                return partial(self.send_and_wait, request), lambda _: "ok"
            case _:
                send = partial(self.cache.send_writes, *request["messages"], key=request.get("kafka_key"))
                return send, lambda _: "ok"

    def send_and_wait(self, request: Request) -> Any:
        connection = pymysql.connect(host="127.0.0.1", autocommit="in_transaction" not in request, **self.mysql)
        self.connections.append(connection)

        def query(sql: str) -> Any:
            with connection.cursor(DictCursor) as cursor:
                cursor.execute(sql)
                return cursor.fetchall()

        database = (lambda sql: asyncio.to_thread(query, sql)) if self.loop else connection
        options = {"key": request.get("kafka_key"), "timeout": request["wait_ms"] / 1000}
        return self.cache.send_writes_and_wait(database, *request["messages"], **options)

    def run(self, line: str) -> Counter[str]:
        request = json.loads(line)
        threads, repeat = request.get("threads", 1), request.get("repeat", 1)
        outcomes: list[str] = []
        together = threading.Barrier(threads)

        def calls(thread: int) -> list[tuple[Callable[[], Any], Callable[[Any], str]]]:
            numbers = range(thread * repeat + 1, (thread + 1) * repeat + 1)
            return [self.prepare(json.loads(line.replace("$n", str(number)))) for number in numbers]

        def in_thread(thread: int) -> None:
            together.wait()
            for call, outcome in calls(thread):
                try:
                    outcomes.append(outcome(call()))
                except Exception as error:
                    outcomes.append(describe(error))

        async def in_task(thread: int) -> None:
            for call, outcome in calls(thread):
                try:
                    outcomes.append(outcome(await call()))
                except Exception as error:
                    outcomes.append(describe(error))

        if self.loop:
            for task in [asyncio.run_coroutine_threadsafe(in_task(thread), self.loop) for thread in range(threads)]:
                task.result()
        else:
            with ThreadPoolExecutor(threads) as pool:
                list(pool.map(in_thread, range(threads)))
        return Counter(outcomes)

    def close(self) -> None:
        for resource in (self.cache, self.client):
            if self.loop:
                asyncio.run_coroutine_threadsafe(resource.aclose(), self.loop).result()
            else:
                resource.close()
        self.database.shutdown()
        for connection in self.connections:
            connection.close()


def main(style: str) -> None:
    loop = asyncio.new_event_loop() if style == "asyncio" else None
    if loop:
        threading.Thread(target=loop.run_forever, daemon=True).start()
    for line in sys.stdin:
        request, outcomes = json.loads(line), Counter(["ok"])
        if request["call"] == "open":
            application = Application(request, loop)
        elif request["call"] == "close":
            application.close()
        else:
            outcomes = application.run(line)
        print(json.dumps(outcomes), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
