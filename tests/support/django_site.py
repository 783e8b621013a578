"""A Django site that knows nothing of cachewarden but its BACKEND. support/django_server.py runs it.

Each view shows a product's price through one of Django's ways of caching. The header X-Sql holds the query.
"""

import asyncio
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import django
import pymysql
import uvicorn
from asgiref.sync import sync_to_async
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.core.cache import cache
from django.core.servers.basehttp import ThreadedWSGIServer, WSGIRequestHandler
from django.core.wsgi import get_wsgi_application
from django.db import connection
from django.http import HttpRequest, HttpResponse
from django.template import Context, Engine
from django.urls import path
from django.views.decorators.cache import cache_page

TIMEOUT = 600


def price(request: HttpRequest) -> Any:
    try:
        with connection.cursor() as cursor:
            cursor.execute(request.headers["X-Sql"])
            return cursor.fetchone()[0]
    finally:
        connection.close()


def get_or_set(request: HttpRequest, product: int) -> HttpResponse:
    return HttpResponse(cache.get_or_set(f"product:{product}", lambda: price(request), TIMEOUT))


def get_then_set(request: HttpRequest, product: int) -> HttpResponse:
    row = cache.get(f"product:{product}")
    if row is None:
        row = price(request)
        cache.set(f"product:{product}", row, TIMEOUT)
    return HttpResponse(row)


async def aget_then_aset(request: HttpRequest, product: int) -> HttpResponse:
    row = await cache.aget(f"product:{product}")
    if row is None:
        row = await sync_to_async(price)(request)
        await cache.aset(f"product:{product}", row, TIMEOUT)
    return HttpResponse(row)


def pooled(request: HttpRequest, product: int) -> HttpResponse:
    with ThreadPoolExecutor(1) as getter, ThreadPoolExecutor(1) as setter:
        row = getter.submit(cache.get, f"product:{product}").result()
        if row is None:
            row = price(request)
            setter.submit(cache.set, f"product:{product}", row, TIMEOUT).result()
    return HttpResponse(row)


async def gathered(request: HttpRequest, product: int) -> HttpResponse:
    (row,) = await asyncio.gather(cache.aget(f"product:{product}"))
    if row is None:
        row = await sync_to_async(price)(request)
        await asyncio.gather(cache.aset(f"product:{product}", row, TIMEOUT))
    return HttpResponse(row)


def many(request: HttpRequest, product: int) -> HttpResponse:
    keys = [f"product:{product}", f"copy:{product}"]
    rows = cache.get_many(keys)
    if keys[0] not in rows:
        rows = dict.fromkeys(keys, price(request))
        cache.set_many(rows, TIMEOUT)
    return HttpResponse(rows[keys[0]])


def fragment(request: HttpRequest, product: int) -> HttpResponse:
    engine = Engine(libraries={"cache": "django.templatetags.cache"})
    template = engine.from_string("{% load cache %}{% cache 600 price product %}{{ price }}{% endcache %}")
    return HttpResponse(template.render(Context({"product": product, "price": lambda: price(request)})))


def page(request: HttpRequest, product: int) -> HttpResponse:
    return HttpResponse(price(request))


def get_only(request: HttpRequest, product: int) -> HttpResponse:
    return HttpResponse(cache.get(f"product:{product}", "missing"))


async def aget_only(request: HttpRequest, product: int) -> HttpResponse:
    return HttpResponse(await cache.aget(f"product:{product}", "missing"))


VIEWS = (get_or_set, get_then_set, aget_then_aset, pooled, gathered, many, fragment, get_only, aget_only)
urlpatterns = [path(f"{view.__name__}/<int:product>", view) for view in VIEWS]


def main(config: dict[str, Any]) -> None:
    pymysql.install_as_MySQLdb()
    settings.configure(
        ROOT_URLCONF=__name__,
        SECRET_KEY="test",
        ALLOWED_HOSTS=["shop"],
        CACHES={"default": config["cache"]},
        DATABASES={"default": {"ENGINE": "django.db.backends.mysql", "HOST": "127.0.0.1", **config["database"]}},
        LOGGING={
            "version": 1,
            "disable_existing_loggers": False,
            "handlers": {"stderr": {"class": "logging.StreamHandler"}},
            "root": {"handlers": ["stderr"]},
            "loggers": {"django.server": {"level": "ERROR"}},
        },
    )
    django.setup()
    urlpatterns.append(path("page/<int:product>", cache_page(TIMEOUT)(page)))
    if config["asgi"]:
        uvicorn.run(get_asgi_application(), host="127.0.0.1", port=config["port"], log_level="warning", lifespan="off")
    else:
        ThreadedWSGIServer.request_queue_size = 1024
        server = ThreadedWSGIServer(("127.0.0.1", config["port"]), WSGIRequestHandler)
        server.set_app(get_wsgi_application())
        server.serve_forever()


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
