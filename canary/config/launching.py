"""How long each stage of a Job may take."""

from datetime import timedelta

from canary.config.base import Duration, Settings


class Timeouts(Settings):
    queue: Duration = timedelta(minutes=10)  # suspended in a Kueue queue
    schedule: Duration = timedelta(seconds=60)  # until every pod has a node
    start: Duration = timedelta(minutes=10)  # until every container runs; images are large
    # One table. A dead RDMA path takes about 30 s to raise its error, so this must be longer.
    measure: Duration = timedelta(seconds=120)
    api: Duration = timedelta(seconds=30)  # how long a command bears an unreachable API server
