"""Caches one row with Django's own Redis backend. usage: REDIS_URL ID CATEGORY SLUG"""

import sys

import django
from django.conf import settings
from django.core.cache import cache
from django.http import HttpResponse
from django.template import Context, Engine
from django.test import RequestFactory
from django.views.decorators.cache import cache_page

url, number, category, slug = sys.argv[1:]
backend = {"BACKEND": "django.core.cache.backends.redis.RedisCache", "LOCATION": url}
settings.configure(CACHES={"default": backend}, ALLOWED_HOSTS=["shop.example"])
django.setup()

cache.set(f"product:{number}", "value")
cache.set(f"product:{number}", "value", version=2)
cache.set(f"category:{category}:page:1", "value")

templates = Engine(libraries={"cache": "django.templatetags.cache"})
card = templates.from_string("{% load cache %}{% cache 600 card product.id product.slug %}value{% endcache %}")
card.render(Context({"product": {"id": int(number), "slug": slug}}))

view = cache_page(600)(lambda _: HttpResponse("value"))
view(RequestFactory().get(f"/products/{number}/", secure=True, headers={"host": "shop.example"}))
