"""The service's HTTP interface."""

import base64
import hmac
import sqlite3
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Annotated, Literal

import pandas as pd
from fastapi import Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse, JSONResponse
from plotly.offline import get_plotlyjs
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from gridse.errors import InputError, listing
from gridse.pages.live_page import LiveFeeder, live_page
from gridse.service.feeder import Feeder, json_rows
from gridse.service.intake import check_size, from_bytes
from gridse.service.running import Service

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")


def web_app(service: Service, host: str, token: str | None) -> FastAPI:
    """With a token, every path but `/healthz` needs it."""
    app = FastAPI(title="gridse", docs_url=None, redoc_url=None)

    @app.middleware("http")
    async def guard(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        if token and request.scope["path"] != "/healthz" and not _has_token(request, token):
            detail = {"detail": "send the token as a bearer token, or as the password of any user name"}
            return JSONResponse(detail, 401, {"WWW-Authenticate": 'Basic realm="gridse"'})
        # Any page that is open in a browser on this machine could reach a loopback address.
        is_foreign = not token and request.url.hostname not in (*LOOPBACK_NAMES, host)
        if is_foreign or (request.method == "POST" and "origin" in request.headers):
            return JSONResponse({"detail": "requests from other sites' pages, or to other names, are refused"}, 403)
        return await answer(request)

    @app.exception_handler(InputError)
    def refuse(_: Request, error: InputError) -> Response:
        return JSONResponse({"detail": str(error), "faults": error.faults}, 422)

    @app.exception_handler(sqlite3.Error)
    def fail(_: Request, error: sqlite3.Error) -> Response:
        return JSONResponse({"detail": f"the service's disk failed, so send this again later: {error}"}, 503)

    async def named(name: str) -> Feeder:
        if name not in service.feeders:
            raise HTTPException(404, f"there is no feeder {name!r}; the feeders are {listing(service.feeders)}")
        return service.feeders[name]

    Named = Annotated[Feeder, Depends(named)]

    @app.post("/feeders/{name}/readings")
    async def post_readings(feeder: Named, request: Request) -> dict[str, object]:
        """Rows of a readings table, as CSV or JSON. The answer comes once they are safe on disk."""
        body = bytearray()
        try:
            check_size(int(request.headers.get("content-length", 0)), feeder.rules)
            async for part in request.stream():
                body += part
                check_size(len(body), feeder.rules)
        except InputError as error:
            service.metrics.refused.labels(feeder.name).inc()
            raise HTTPException(413, str(error)) from error
        return await run_in_threadpool(service.take, feeder, lambda: from_bytes(bytes(body), feeder.rules))

    @app.get("/feeders/{name}/readings")
    def get_readings(feeder: Named, last: Annotated[int, Query(ge=1, le=service.rules.keep)] = 1) -> Response:
        """Those of the last closed snapshots, as CSV."""
        recent = feeder.recent(last)
        return Response(recent.to_table().to_csv(index=False) if len(recent) else "", media_type="text/csv")

    @app.get("/feeders/{name}/{table}")
    def get_table(feeder: Named, table: Literal["states", "alarms", "envelopes"], at: str | None = None) -> Response:
        """The latest rows, or the states that were published for the time `at`."""
        if at is None or table != "states":
            return Response(feeder.as_json(table), media_type="application/json")
        try:
            time_ns = pd.Timestamp.fromisoformat(at).as_unit("ns").value
        except (ValueError, OverflowError) as error:
            raise InputError(f"at must be a time such as 2024-06-01T12:00:00Z, not {at!r}") from error
        with feeder.lock:
            states = feeder.store.states(time_ns)
        if states is None:
            raise HTTPException(404, f"no states of {at} are kept")
        return Response(json_rows(states), media_type="application/json")

    @app.get("/", response_class=HTMLResponse)
    def page(feeder: str | None = None) -> str:
        """What to do, and each feeder's state."""
        return live_page([_live(one) for one in service.feeders.values()], service.rules.limits, feeder, "plotly.js")

    @app.get("/plotly.js", include_in_schema=False)
    def plotly() -> Response:
        return Response(get_plotlyjs(), headers={"Cache-Control": "max-age=86400"}, media_type="text/javascript")

    @app.get("/metrics")
    def metrics() -> Response:
        """For Prometheus."""
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/healthz")
    async def health() -> Response:
        """Status 503 names the jobs that are failing."""
        failing = sorted(service.failing)
        return JSONResponse({"ok": not failing, "failing": failing}, 503 if failing else 200)

    return app


def _has_token(request: Request, token: str) -> bool:
    scheme, _, text = request.headers.get("authorization", "").partition(" ")
    given = text.encode("latin-1") if scheme.lower() == "bearer" else b""
    if scheme.lower() == "basic":
        with suppress(ValueError):
            given = base64.b64decode(text).partition(b":")[2]
    return hmac.compare_digest(given, token.encode())


def _live(feeder: Feeder) -> LiveFeeder:
    states, zone = feeder.states, feeder.rules.spelling["timezone"] or feeder.estimator.timezone
    age_s = None if states is None else feeder.age_s()
    return LiveFeeder(
        feeder.name, feeder.estimator, states, age_s, feeder.alarms(), feeder.envelopes, feeder.files.nominal_v, zone
    )
