"""Prometheus metrics. Labels are route templates and job kinds, never user input."""

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message

from nearkin.services.context import AppContext
from nearkin.services.operations import health
from nearkin.web.middleware.base import ResponseStartMiddleware
from nearkin.web.request_context import RequestContext

LATENCY_BUCKETS_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)


class MetricsMiddleware(ResponseStartMiddleware):
    """Records the count and latency of requests in `registry`, if `metrics_token` is set."""

    def __init__(self, app: ASGIApp, registry: CollectorRegistry) -> None:
        super().__init__(app)
        self._requests = Counter(
            "nearkin_requests", "Responses sent.", ["method", "route", "status"], registry=registry
        )
        self._latency = Histogram(
            "nearkin_request_seconds",
            "Time until the response started.",
            ["method", "route"],
            buckets=LATENCY_BUCKETS_SECONDS,
            registry=registry,
        )

    def on_response_start(self, request_context: RequestContext, message: Message) -> None:
        """Count the response, and observe the time since the request arrived."""
        if request_context.app_context.settings.metrics_token:
            labels = request_context.route.method, request_context.route.template
            self._requests.labels(*labels, message["status"]).inc()
            self._latency.labels(*labels).observe(time.perf_counter() - request_context.start_time)


def render_metrics(context: AppContext, request_registry: CollectorRegistry) -> bytes:
    """Return health and request metrics in Prometheus text format, summed over processes if there are several."""
    registry = CollectorRegistry()
    registry.register(_HealthCollector(context))
    if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
        MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    else:
        registry.register(request_registry)
    return generate_latest(registry)


@dataclass(eq=False)
class _HealthCollector(Collector):
    context: AppContext

    def collect(self) -> Iterator[Metric]:
        """Yield the current disk, database and job queue gauges."""
        free_bytes = health.get_free_bytes(self.context)
        yield GaugeMetricFamily("nearkin_disk_free_bytes", "Free space in the data directory.", free_bytes)
        queue = health.get_job_queue_stats(self.context)
        yield GaugeMetricFamily("nearkin_database_up", "Whether the database is reachable.", queue is not None)
        if queue is not None:
            jobs = GaugeMetricFamily("nearkin_jobs", "Unfinished background jobs.", labels=["kind", "state"])
            for labels, count in queue.counts.items():
                jobs.add_metric(labels, count)
            yield jobs
            yield GaugeMetricFamily(
                "nearkin_job_wait_seconds", "Age of the oldest unfinished job.", queue.max_wait_seconds
            )
