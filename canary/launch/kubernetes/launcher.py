"""Runs probes as Kubernetes Jobs.

Everything it knows of a Job is in the cluster, apart from stopwatches, so any process that has the
store can take over. A poll lists all of the store's Jobs and pods at once, however many there are.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache, partial

from canary.clock import Clock
from canary.cluster.api import Api, Json
from canary.cluster.errors import ApiError, ConflictError, ForbiddenError
from canary.cluster.nodes import is_ready
from canary.cluster.paths import path_of
from canary.cluster.quotas import shortfall
from canary.config.site import Config
from canary.errors import ClusterError
from canary.launch import NoRoomError
from canary.launch.kubernetes.objects import (
    CONTAINER,
    JOB_LABEL,
    STORE_LABEL,
    probe_objects,
    running_limit_s,
)
from canary.launch.kubernetes.outcome import manifest_of, outcome_of, seconds_held
from canary.launch.kubernetes.progress import Stage, assess, first_pod, has_ended, has_started
from canary.launch.kubernetes.queues import config_for
from canary.launch.kubernetes.refusals import explain_refusal, is_refusal
from canary.launch.kubernetes.stopwatch import Stopwatch
from canary.model.jobs import Outcome, Output, ProbeJob
from canary.model.runs import Source
from canary.probes.jobs import out_of_reach

_LOG_READERS = 8  # so that one silent kubelet does not hold up the other logs
_SMALL_LIST = 100
_OBJECTS_PER_S = 200
_LONGEST_REST_S = 5.0
_SETTLE_S = 0.1  # any time at all, so that a second look must agree
_TERMINATION_S = 5.0  # before a deleted pod that is still there is worth asking about
_MAY_BE_A_LOST_NODE = ("preempted", "job_deleted", "hang")

_Events = Callable[[str], Mapping[str, str]]


@dataclass(slots=True)
class _Tracked:
    stages: Stopwatch = field(default_factory=Stopwatch)
    holding: Stopwatch = field(default_factory=Stopwatch)
    clearing_up: Stopwatch = field(default_factory=Stopwatch)
    held_s: float = 0.0
    lost_node: str | None = None
    released: bool = False  # every pod has been seen to end


@dataclass(frozen=True, slots=True)
class _Ending:
    job: ProbeJob
    batch: Json | None
    pods: list[Json]
    cause: Output | None


class KubernetesLauncher:
    source = Source.KUBERNETES

    def __init__(self, api: Api, config: Config, clock: Clock, store_id: str) -> None:
        self._api = api
        self._config = config
        self._clock = clock
        self._store_id = store_id
        self._path = partial(path_of, namespace=config.namespace)
        self._tracked: dict[str, _Tracked] = defaultdict(_Tracked)
        self._polls = 0
        self._rest_until = 0.0
        self._waiting_for_room = Stopwatch()

    def start(self, job: ProbeJob) -> Outcome | None:
        if why := out_of_reach(self._config.pool(job.pool), job):
            return Outcome.without_result(job, "network_unreachable", why)
        batch, *owned = probe_objects(config_for(self._api, self._config, job), job, self._store_id)
        if message := self._lack_of_quota(batch):
            return self._refused(job, batch, message)
        try:
            made = self._create(batch) or self._api.get(self._path("Job", job.name))
            owner = {"apiVersion": "batch/v1", "kind": "Job", "name": job.name}
            for item in owned:
                item["metadata"]["ownerReferences"] = [owner | {"uid": made["metadata"]["uid"]}]
                self._create(item)
        except ApiError as error:
            if not is_refusal(error):
                raise
            return self._refused(job, batch, error.message)
        return None

    def poll(self, jobs: Sequence[ProbeJob]) -> Mapping[str, Outcome]:
        if not jobs or time.monotonic() < self._rest_until:
            return {}
        pods = self._pods_by_job()
        batches = {batch["metadata"]["name"]: batch for batch in self._list("Job")}
        self._rest_after(len(batches) + sum(map(len, pods.values())))
        self._check_one_node(jobs)
        events = cache(self._latest_events)
        endings = []
        for job in jobs:
            if ending := self._follow(job, batches.get(job.name), pods[job.name], events):
                endings.append(ending)
        with ThreadPoolExecutor(_LOG_READERS) as threads:
            logs = list(threads.map(self._read_log, endings))
        outcomes = {
            e.job.name: self._conclude(e, log) for e, log in zip(endings, logs, strict=True)
        }
        return {name: outcome for name, outcome in outcomes.items() if outcome}

    def remove(self, name: str) -> bool:
        """The garbage collector deletes what the Job owns, even if this process ends first."""
        tracked = self._tracked[name]
        self._api.delete(self._path("Job", name))
        if not tracked.released:
            pods = self._api.items(self._path("Pod"), labelSelector=f"{JOB_LABEL}={name}")
            holders = [pod for pod in pods if pod["spec"].get("nodeName") and not has_ended(pod)]
            overdue = tracked.clearing_up.lap("pods", self._clock.now()) >= _TERMINATION_S
            if overdue or tracked.lost_node:
                holders = [pod for pod in holders if not self._forget_if_stranded(pod)]
            if holders:
                return False
        del self._tracked[name]
        return True

    def existing(self) -> set[str]:
        names = {batch["metadata"]["name"] for batch in self._list("Job")}
        names.update(self._pods_by_job())
        for name in self._tracked.keys() - names:  # another process has removed it
            del self._tracked[name]
        return names

    def _refused(self, job: ProbeJob, batch: Json, message: str) -> Outcome:
        refusal = explain_refusal(message)
        return Outcome({each.name: refusal for each in job.measurements}, manifest_of(batch))

    def _lack_of_quota(self, batch: Json) -> str | None:
        """Why the Job is given up, if it is. Half of a Job would hold its GPUs for nothing."""
        quotas = self._path("ResourceQuota")
        try:
            if not any(self._api.items(quotas)):
                return None
        except ForbiddenError:  # under an older install's roles; the time limits still end it
            return None
        others = list(self._api.items(self._path("Job"), labelSelector=JOB_LABEL))
        names = frozenset(other["metadata"]["name"] for other in others)
        lack = shortfall(self._api.items(quotas), batch, others)
        if lack is None or batch["metadata"]["name"] in names:
            self._waiting_for_room = Stopwatch()
            return None
        # The wait begins anew whenever one of our Jobs comes or goes.
        limit = self._config.timeouts.queue if others else self._config.timeouts.schedule
        waited_s = self._waiting_for_room.lap(names, self._clock.now())
        if lack.lasting or waited_s >= limit.total_seconds():
            return lack.message
        raise NoRoomError

    def _create(self, item: Json) -> Json | None:
        """None if an earlier try has made it. A race for a quota is a conflict too."""
        try:
            return self._api.create(self._path(item["kind"]), item)
        except ConflictError as error:
            if "already exists" not in error.message:
                raise
            return None

    def _list(self, kind: str) -> list[Json]:
        selector = f"{STORE_LABEL}={self._store_id}"
        return list(self._api.items(self._path(kind), labelSelector=selector))

    def _pods_by_job(self) -> dict[str, list[Json]]:
        pods = defaultdict(list)
        for pod in self._list("Pod"):
            if job := pod["metadata"]["labels"].get(JOB_LABEL):  # not somebody's copy
                pods[job].append(pod)
        return pods

    def _rest_after(self, listed: int) -> None:
        """A sweep's lists run to megabytes, so the API server is asked for them less often."""
        rest_s = min((listed - _SMALL_LIST) / _OBJECTS_PER_S, _LONGEST_REST_S)
        self._rest_until = time.monotonic() + rest_s

    def _latest_events(self, selector: str) -> dict[str, str]:
        """The newest message about each object, by its UID."""
        try:
            events = list(self._api.items(self._path("Event"), fieldSelector=selector))
        except ForbiddenError:  # they only explain a failure; the time limits still end it
            return {}
        events.sort(key=lambda event: event.get("lastTimestamp") or "")
        return {event["involvedObject"].get("uid"): event.get("message", "") for event in events}

    def _check_one_node(self, jobs: Sequence[ProbeJob]) -> None:
        """Kubernetes takes a minute to notice that a pod has lost its node."""
        self._polls += 1
        turn, index = divmod(self._polls, len(jobs))
        job = jobs[index]
        self._look_for(job, [job.nodes[turn % len(job.nodes)]])

    def _look_for(self, job: ProbeJob, nodes: Sequence[str]) -> None:
        for node in nodes:
            if self._api.find(path_of("Node", node)) is None:
                self._tracked[job.name].lost_node = node

    def _follow(
        self, job: ProbeJob, batch: Json | None, pods: list[Json], events: _Events
    ) -> _Ending | None:
        tracked, now = self._tracked[job.name], self._clock.now()
        tracked.released = len(pods) == len(job.nodes) and all(map(has_ended, pods))
        placed = any(pod["spec"].get("nodeName") for pod in pods)
        held_s = tracked.holding.lap(placed, now)
        if placed:
            tracked.held_s = held_s

        def refusal() -> str | None:
            return events("reason=FailedCreate").get(batch["metadata"]["uid"]) if batch else None

        stage, cause = assess(job, batch, pods, refusal)
        overdue = tracked.stages.lap(stage, now) >= self._limit_s(job, stage)
        if not (overdue or tracked.lost_node):
            return None
        if cause and cause.problem == "start_failed" and stage is Stage.STARTING:
            warnings = events("type=Warning,involvedObject.kind=Pod")
            said = (warnings.get(pod["metadata"]["uid"]) for pod in pods if not has_started(pod))
            if warning := next(filter(None, said), None):
                cause = Output("", cause.problem, f"A pod did not start: {warning}")
        if cause and cause.problem in _MAY_BE_A_LOST_NODE and not tracked.lost_node:
            self._look_for(job, job.nodes)
        if tracked.lost_node:
            cause = Output("", "node_deleted", f"The node {tracked.lost_node} was deleted.")
        return _Ending(job, batch, pods, cause)

    def _limit_s(self, job: ProbeJob, stage: Stage) -> float:
        timeouts = self._config.timeouts
        return {
            Stage.QUEUED: timeouts.queue.total_seconds(),
            Stage.STARTING: timeouts.start.total_seconds(),
            Stage.BLOCKED: timeouts.schedule.total_seconds(),
            Stage.RUNNING: running_limit_s(job),
            Stage.VANISHING: _SETTLE_S,
            Stage.ENDED: 0.0,
        }[stage]

    def _read_log(self, ending: _Ending) -> str | ClusterError:
        leader = first_pod(ending.pods)
        if leader is None or not has_started(leader):
            return ""
        try:
            log = self._api.log(
                self._config.namespace, leader["metadata"]["name"], container=CONTAINER
            )
        except ClusterError as error:  # the API server has just answered, so it is the kubelet
            return error
        return log.decode(errors="replace")

    def _conclude(self, ending: _Ending, log: str | ClusterError) -> Outcome | None:
        tracked, cause = self._tracked[ending.job.name], ending.cause
        if isinstance(log, ClusterError):
            if cause is None or cause.problem == "hang":
                tried_s = tracked.clearing_up.lap("log", self._clock.now())
                if tried_s < self._config.timeouts.api.total_seconds():
                    return None
                cause = Output("", "log_lost", log.cause)
            log = ""
        held_s = max(tracked.held_s, seconds_held(ending.pods))
        return outcome_of(ending.job, ending.batch, log, cause, held_s)

    def _forget_if_stranded(self, pod: Json) -> bool:
        """With no kubelet to confirm its end, a deleted pod would stay for ever.

        On a live node it is left to the kubelet, since it may really hold the GPUs still.
        """
        node = self._api.find(path_of("Node", pod["spec"]["nodeName"]))
        if node is not None and is_ready(node):
            return False
        self._api.delete(self._path("Pod", pod["metadata"]["name"]), gracePeriodSeconds=0)
        return True
