"""A simulated cell that is always full: a queued job takes each node the moment that it may."""

from collections.abc import Collection
from dataclasses import replace

from canary.config.scheduling import Access
from canary.demo.cells import SimulatedSite
from canary.dispatch.dispatcher import Dispatcher
from canary.launch.simulator.control import SimulatedControl
from canary.model.nodes import Node
from canary.operations.status import Status, status
from canary.turns.taking import Turns

_STEP_S = 15


class FullCell:
    def __init__(self, world: SimulatedSite, cell: str, size: int) -> None:
        self._world, self._cell, self.site = world, cell, world.site
        world.add_cell(cell, size)
        self._fill([node.name for node in self.nodes()])

    def nodes(self) -> list[Node]:
        return [node for node in self._world.cluster.members if node.cell == self._cell]

    def status(self) -> Status:
        return status(self.site, self._cell, self.nodes())

    def allow_turns(self) -> None:
        config = self.site.config.model_copy(update={"access": Access(mode="turn")})
        self.site = replace(self.site, config=config)

    def hand_over(self, names: Collection[str]) -> int:
        """Ends the job on these nodes. Returns how many seconds the next one waited for them."""
        cluster, waited = self._world.cluster, 0
        turns = Turns(self.site, SimulatedControl(cluster, self.site.config))
        dispatcher = Dispatcher(self.site, cluster, cluster)
        turns.survey(self.nodes())
        turns.advance(self.nodes())
        self._world.change(names, obstacle=None, gpus_allocated=0, gang="")
        while turns.advance(self.nodes()):
            dispatcher.tick()
            if turns.advance(self.nodes()):
                self._world.clock.sleep(_STEP_S)
                waited += _STEP_S
        self._fill(names)
        return waited

    def _fill(self, names: Collection[str]) -> None:
        gpus = self._world.pool.gpus
        for start in range(0, len(names), 4):
            job = list(names)[start : start + 4]
            self._world.change(job, obstacle="busy", gpus_allocated=gpus, gang=job[0])
