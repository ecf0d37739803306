"""What `/metrics` tells Prometheus. No label holds anything that a client has sent."""

from collections.abc import Sequence

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_RECORDS = tuple(2**power for power in range(12))


class Metrics:
    """One server's counts, beside its process's memory and processor time."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def histogram(name: str, meaning: str, label: str, buckets: Sequence[float]) -> Histogram:
            return Histogram(name, meaning, [label], buckets=buckets, registry=registry)

        self.queued_records = Gauge(
            "bert_tf_queued_records", "Records accepted and not yet answered.", registry=registry
        )
        self._requests = Counter(
            "bert_tf_requests", "Requests that have ended.", ["route", "status"], registry=registry
        )
        self._request_seconds = histogram(
            "bert_tf_request_seconds", "From a request's headers to its answer.", "route", _SECONDS
        )
        self._queue_seconds = histogram(
            "bert_tf_queue_seconds", "A request's wait for the model.", "lane", _SECONDS
        )
        self._batch_records = histogram(
            "bert_tf_batch_records", "Records in one call of the model.", "lane", _RECORDS
        )

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        self._request_seconds.labels(route).observe(seconds)

    def count_batch(self, lane: int, records: int, waits: Sequence[float]) -> None:
        """Counts a call of the model, and the seconds that each of its requests has waited."""
        self._batch_records.labels(lane).observe(records)
        for seconds in waits:
            self._queue_seconds.labels(lane).observe(seconds)
