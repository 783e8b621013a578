"""The Spring Boot starter, and the programs in tests/spring/ that run on it."""

import hashlib
import json
import shutil
import urllib.error
import urllib.request
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from stack import Database
from stack.java import java
from stack.paths import ROOT, installed, template
from stack.ports import free_port, is_listening
from stack.process import Command, Server, run
from stack.sql_client import PASSWORD, USER

STARTER = ROOT / "client/java/src/main"


def classes() -> Path:
    """Holds starter/, laid out as its jar is, and programs/. Both are compiled on Boot 3.5, and run on 4 as well."""
    sources = sorted([*STARTER.rglob("*.java"), *(ROOT / "tests/spring").rglob("*.java")])
    scripts = ROOT / "client/scripts"
    inputs = [*sources, *sorted(scripts.iterdir()), *sorted(STARTER.rglob("*.imports"))]

    def build(directory: Path) -> None:
        options = ["-J-XX:TieredStopAtLevel=1", "-parameters", "-proc:none", "--release", "17"]
        run(["javac", *options, "-cp", installed("java/spring3", "test") / "*", "-d", directory / "programs", *sources])
        shutil.copytree(STARTER / "resources", directory / "starter")
        shutil.move(directory / "programs/cachewarden", directory / "starter")
        shutil.copytree(scripts, directory / "starter/cachewarden/scripts")

    return template("spring-" + hashlib.sha1(b"".join(map(Path.read_bytes, inputs))).hexdigest()[:12], build)


def spring(
    boot: int, *arguments: str, with_starter: bool = True, is_woven: bool = False, patches: Sequence[Path] = ()
) -> Command:
    built = classes()
    more = [*patches, built / "programs", *([built / "starter"] if with_starter else [])]
    if is_woven:
        weaver, aspects = sorted(installed("java/aspectj", "test").glob("*.jar"))
        more.append(aspects)
        weaving = f"-Dorg.aspectj.weaver.loadtime.configuration=file:{ROOT}/tests/spring/aop.xml"
        arguments = (f"-javaagent:{weaver}", weaving, "-Dspring.profiles.active=woven", *arguments)
    return java(f"spring{boot}", "-Xmx256m", "-Xss512k", *arguments, more_classes=more)


class Shop(Server):
    """tests/spring/shop, a web service. Without the starter it is a stock Spring application."""

    def __init__(
        self,
        directory: Path,
        database: Database,
        redis_url: str,
        boot: int,
        properties: dict[str, object],
        with_starter: bool = True,
        is_woven: bool = False,
        jar: Path | None = None,
    ) -> None:
        super().__init__("shop", directory)
        self.port = free_port()
        jdbc = f"jdbc:mysql://127.0.0.1:{database.port}/{database.name}?allowPublicKeyRetrieval=true&sslMode=DISABLED"
        standard = {
            "server.address": "127.0.0.1",
            "server.port": self.port,
            "server.tomcat.threads.max": 520,
            "server.tomcat.accept-count": 1000,
            "spring.mvc.async.request-timeout": "120s",
            "spring.datasource.url": jdbc,
            "spring.datasource.username": USER,
            "spring.datasource.password": PASSWORD,
            "spring.datasource.hikari.minimum-idle": 0,
            "spring.data.redis.url": redis_url,
            "spring.data.redis.repositories.enabled": "false",
            "management.endpoints.web.exposure.include": "metrics",
        }
        program: Command = (
            ["java", "-Xmx256m", "-jar", jar]
            if jar
            else spring(boot, "shop.Shop", with_starter=with_starter, is_woven=is_woven)
        )
        options = [f"--{name}={value}" for name, value in (standard | properties).items() if value is not None]
        self._command: Command = [*program, *options]

    def command(self) -> Command:
        return self._command

    def is_ready(self) -> bool:
        return is_listening(self.port)

    def get(self, path: str) -> Any:
        """The JSON answer, the price if that is what it is, or "failed (why)"."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(f"http://127.0.0.1:{self.port}/{path}", timeout=120) as response:
                answer = json.loads(response.read() or "null")
        except urllib.error.HTTPError as error:
            with error:
                return f"failed ({error.read().decode()})"
        return answer and answer.get("cents", answer)

    def metric(self, name: str, **tags: str) -> float:
        query = "&".join(f"tag={tag}:{value}" for tag, value in tags.items())
        return float(self.get(f"actuator/metrics/{name}?{query}")["measurements"][0]["value"])
