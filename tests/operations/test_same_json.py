"""A command and its route give the same JSON. The GPUs' numbers are simulated."""

from tests.support.scheduling import TWO_RAILS
from tests.support.serving import NO_NIGHTS, Scheduler


def test_status_and_both_gates_answer_alike_on_the_command_line_and_over_http(cluster):
    cluster.configure(pool=TWO_RAILS, nightly=NO_NIGHTS)
    cluster.add_nodes("n1", "n2", "n3", "slow")
    cluster.hardware.speeds["slow", "mlx5_1"] = 0.5
    scheduler = Scheduler(cluster).ready()

    def command(line):
        return cluster.canary(*line.split(), "--json").json

    def route(path):
        return scheduler.get(f"/api/v1/{path}").json()

    decided = command("gate node slow")
    assert decided["decision"] == "closed"
    assert route("gates/node/slow") == command("gate history slow --limit 1")["decisions"][0]

    # The route finds the command's decision unchanged, so it gives that one's id.
    decided = command("gate cell c1")
    assert decided["decision"] == "closed"
    assert route("gates/cell/c1") | {"at": None} == decided | {"at": None}

    scheduler.wait_for(lambda: route("status")["scheduler"]["running"], "a heartbeat")
    by_command, by_route = command("status --cell c1"), route("status?cell=c1")
    for answer in (by_command, by_route):
        answer["scheduler"] = sorted(answer["scheduler"])  # It may have reported in between.
    assert by_command["findings"] and by_route == by_command
