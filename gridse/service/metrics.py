"""What the service counts, for Prometheus."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector


class Metrics:
    """Each has the feeder's name as its first label. The counts begin anew with each start."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        by_result = ["feeder", "result"]
        self.readings = Counter("gridse_readings", "Readings, by what became of them.", by_result, registry=registry)
        self.bad_rows = Counter("gridse_bad_rows", "Rows with a fault.", ["feeder"], registry=registry)
        self.refused = Counter("gridse_refused", "Tables that were refused whole.", ["feeder"], registry=registry)
        self.snapshots = Counter("gridse_snapshots", "Closed snapshots, by their status.", by_result, registry=registry)
        self.models = Counter("gridse_models", "New model files, taken up or refused.", by_result, registry=registry)
        self.alarms = Gauge("gridse_open_alarms", "Alarms that are open.", ["feeder"], registry=registry)
        self.age_s = Gauge("gridse_states_age_seconds", "Of the latest states.", ["feeder"], registry=registry)
        self.publish_s = Histogram("gridse_publish_seconds", "From closing to publishing.", registry=registry)
