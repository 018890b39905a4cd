"""The report and the live pages, in a real browser."""

import re
import socket
import zipfile
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
from playwright.sync_api import expect

from canary.catalog.catalog import load_catalog
from canary.clock import VirtualClock
from canary.config.prometheus import Prometheus
from canary.drift.gate import acknowledge
from canary.errors import ClusterError
from canary.gates.scheduler_state import pause
from canary.model.baselines import BaselineState
from canary.model.findings import Event, EventKind, Finding, Kind, Origin
from canary.model.nodes import Node
from canary.model.runs import FABRIC, NVLINK, RAIL
from canary.model.sight import FLAPS, Sight
from canary.report.file import write_report
from canary.report.formats import moment
from canary.site import Site
from canary.store import baselines, events, findings, logs, recording, sights
from canary.store.database import open_store
from tests.operations.test_repair import break_and_repair
from tests.support.browser import chromium
from tests.support.cell import Cell
from tests.support.histories import START, Sweeps, approve, baseline_of, details_of, save
from tests.support.pages import serving
from tests.support.servers import wait_for
from tests.support.simulated import h100_config
from tests.support.tables import Log

HOSTILE = "\"'></script></pre><img src=x onerror=alert(1)><script>alert(1)</script>{{7*7}}<!--/?#%`"
BAD_NODE, NIGHTS = f"{HOSTILE}005", 12
expect.set_options(timeout=120_000)


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """A good cell, and one where every name and reason is hostile and much is wrong."""
    folder = tmp_path_factory.mktemp("report")
    good = Sweeps(1, 8, 8, NIGHTS, faulty=0, probes=(NVLINK, RAIL, FABRIC), cell="good")
    bad = Sweeps(
        2, 8, 8, NIGHTS, faulty=0, probes=(NVLINK, RAIL, FABRIC), cell=HOSTILE, prefix=HOSTILE
    )
    bad.speed[7:] *= 0.98
    bad.upgrade("driver", HOSTILE, 7)
    histories = [*good.histories(), *bad.histories()]
    # Congestion needs retests, which these sweeps lack.
    histories[:3] = [
        replace(h, busbw=h.busbw.clip(0.99 * np.median(h.busbw))) for h in histories[:3]
    ]
    nodes = [Node(name, "h100", "good", "leaf-0", driver="570", gpus=8) for name in good.names]
    nodes += [Node(name, "h100", HOSTILE, "leaf-0", driver=HOSTILE, gpus=8) for name in bad.names]
    nodes.append(Node("newcomer", "h100", HOSTILE, HOSTILE, gpus=8))
    now = START + timedelta(days=NIGHTS)
    with closing(open_store(f"sqlite:///{folder}/canary.db", simulated=True)) as store:
        site = Site(h100_config(), load_catalog(), store, VirtualClock(now))
        for history in histories[:3]:
            approve(site, history)
        for history in histories:
            save(site, history)
        acknowledge(site, HOSTILE, HOSTILE, HOSTILE)
        with store.write() as connection:
            (detail,) = details_of(histories[3], np.arange(1), None)
            judged = recording.Judged(b"x", detail, logs.pack(f"raw {HOSTILE}", HOSTILE))
            ((run_id, _),) = recording.save(connection, [judged], now)
            finding = Finding(
                Kind.PORT, Origin.FLAP, "flapping", HOSTILE, (BAD_NODE,), "c", HOSTILE, HOSTILE, now
            )
            findings.save(connection, replace(finding, evidence=(run_id,)))
            events.add(
                connection, Event(EventKind.FLAP, now - timedelta(hours=1), bad.names[0], "a")
            )
            proposal = replace(baseline_of(histories[3]), state=BaselineState.PROPOSED)
            baselines.add(connection, replace(proposal, notes=(HOSTILE,)))
        fleet = SimpleNamespace(nodes=lambda: nodes)
        write_report(site, folder / "review.html", fleet)
        yield SimpleNamespace(site=site, fleet=fleet, file=folder / "review.html", run_id=run_id)


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@contextmanager
def visit(browser, address, allowed):
    """Fails on any error, any dialog, and any request that does not begin with `allowed`."""
    with browser.new_context(viewport={"width": 1240, "height": 800}) as context:
        page, trouble = context.new_page(), []
        page.set_default_timeout(120_000)
        page.on("request", lambda r: r.url.startswith(allowed) or trouble.append(r.url))
        page.on("console", lambda line: line.type == "error" and trouble.append(line.text))
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
        page.goto(address)
        yield page
        assert trouble == []


def shown(page, heading, charts):
    """The one visible page, once its charts are drawn."""
    article = page.locator("article:visible")
    expect(article.locator("h1")).to_contain_text(heading)
    expect(article.locator(".chart > svg")).to_have_count(charts)
    expect(page.locator(".simulated")).to_be_in_viewport()
    assert heading in page.title() or page.title().startswith(("Overview", "Run"))
    assert page.locator("img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    return article


def take_the_tour(page, run_id):
    overview = shown(page, "need a person", charts=2)
    expect(overview.locator(".lead")).to_contain_text("1 of 2 cells is open")
    expect(overview.locator(".card h2")).to_have_text([f"{HOSTILE} closed", "good open"])
    expect(overview).to_contain_text(f"Accepted by {HOSTILE}")
    expect(overview).to_contain_text("await approval")

    overview.locator(".card h2 a").first.click()
    cell = shown(page, HOSTILE, charts=3)
    chart = cell.locator(".chart").first
    for text in ("baseline 47.", "limit 46.", "floor 38.4", "driver 570 to \"'></script>"):
        expect(chart).to_contain_text(text)
    expect(chart.locator("path[aria-label*='flaps: 1']")).to_have_count(1)
    assert cell.locator(".heat tbody tr").count() == 9
    assert cell.locator(".heat tr:has(th[title=newcomer]) td.untested").count() == 10
    blamed = cell.locator(".heat tr:has(td.blamed) th")
    assert BAD_NODE in [name.get_attribute("title") for name in blamed.all()]
    looks = "tile => getComputedStyle(tile).backgroundImage"
    assert cell.locator("td.untested").first.evaluate(looks) != "none"
    assert cell.locator("td[class=s4]").first.evaluate(looks) == "none"

    cell.get_by_role("link", name=str(run_id), exact=True).click()
    run = shown(page, f"Run {run_id}", charts=1)
    expect(run.locator("pre")).to_have_text(f"raw {HOSTILE}")
    expect(run.locator(".chart")).to_contain_text("algbw")
    expect(run.locator(".chart .mark-area path")).to_have_count(1)

    page.get_by_role("link", name="Overview").click()
    page.locator(".needs li", has_text="8 GPUs behind it").get_by_role(
        "link", name=BAD_NODE
    ).first.click()
    node = shown(page, BAD_NODE, charts=10)
    expect(node.locator("h1")).to_contain_text("not proven")
    node.locator(".timeline tr", has_text="onerror").get_by_role("link").first.click()
    expect(shown(page, "Finding", charts=0)).to_contain_text("canary ticket")

    page.get_by_role("link", name="Baselines", exact=True).click()
    expect(shown(page, "Baselines", charts=0)).to_contain_text(HOSTILE)
    page.get_by_role("link", name="Capacity", exact=True).click()
    shown(page, "Capacity", charts=1)
    page.get_by_role("link", name="good", exact=True).click()
    shown(page, "good", charts=3).locator(".heat td a").first.click()
    shown(page, "pass", charts=1)


def test_the_file_shows_everything_offline_and_keeps_hostile_text_as_text(browser, world):
    with visit(browser, world.file.as_uri(), allowed=world.file.as_uri()) as page:
        take_the_tour(page, world.run_id)


def test_the_live_pages_are_the_same_and_take_no_writes(browser, world):
    with serving(world.site, world.fleet) as address:
        with visit(browser, address, allowed=address) as page:
            take_the_tour(page, world.run_id)
        with httpx.Client(base_url=address, trust_env=False, timeout=60) as client:
            for path in (
                "cells/nowhere",
                "nodes/nobody",
                "findings/999",
                "tickets/999",
                "runs/999999",
                f"runs/{10**30}",
                "assets/pages.py",
            ):
                assert client.get(path).status_code == 404
            assert client.post("/").status_code == 405


@pytest.mark.slow
def test_without_a_cluster_no_gate_is_open(world, tmp_path):
    def unreachable():
        raise ClusterError("The API server is away")

    for fleet in (None, SimpleNamespace(nodes=unreachable)):
        write_report(world.site, tmp_path / "review.html", fleet)
        text = (tmp_path / "review.html").read_text()
        assert "0 of 2 cells are open" in text and "Made without a cluster" in text
    assert "The API server is away" in text


def test_an_empty_store_and_one_ingested_log_each_make_a_report(browser, cli, tmp_path):
    path = tmp_path / "review.html"
    answer = cli("report", "-o", path, "--json")
    assert (answer.code, answer.json["bytes"]) == (0, path.stat().st_size)
    assert "The store has no runs yet" in path.read_text()
    (tmp_path / "one.log").write_text(Log().text())
    assert cli("ingest", tmp_path / "one.log").code == cli("report", "-o", path).code == 0
    with visit(browser, path.as_uri(), allowed=path.as_uri()) as page:
        page.locator(".card h2 a").click()
        expect(page.locator("article:visible .chart > svg")).to_have_count(1)
        assert page.locator(".heat td.unrated.unproven").count() == 1
        expect(page.locator("article:visible .slowest")).to_contain_text("pass, unproven")
        assert "SIMULATED" not in page.locator("body").inner_text()


def test_every_link_of_the_file_leads_to_a_page_with_a_title_of_its_own(world):
    text = world.file.read_text()
    pages = dict(re.findall(r'<article id="(.*?)" data-title="(.*?)">', text))
    assert set(re.findall(r'<a [^>]*?href="#(.*?)"', text)) <= set(pages)
    assert len(set(pages.values())) == len(pages) > 20


def test_pages_fit_a_phone_and_charts_fill_their_boxes_after_any_move(browser, world):
    fills = """() => [...document.querySelectorAll("article:not([hidden]) .chart")].every(
        box => Math.abs(box.querySelector("svg")?.clientWidth - box.clientWidth) < 30)"""
    with visit(browser, world.file.as_uri(), allowed=world.file.as_uri()) as page:
        ids = page.locator("article").evaluate_all("all => all.map(each => each.id)")
        one_of_each = {re.match("[a-z]+", each)[0]: each for each in ids}.values()
        page.evaluate("location.hash = 'cell-good'")  # It is left while it is being drawn.
        page.set_viewport_size({"width": 375, "height": 700})
        for each in [*one_of_each, "cell-good"]:
            page.evaluate("id => location.hash = id", each)
            expect(page.locator(f"[id='{each}']")).to_be_visible()
            wait_for(lambda: page.evaluate(fills), f"the charts of {each}")
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), each


def test_slow_pairs_of_logs_without_a_verdict_are_shown_slowest_first(browser, cli, tmp_path):
    for number, busbw in enumerate([40, 41, 9, 42, 20]):
        (tmp_path / f"{number}.log").write_text(Log(busbw, (f"a{number}", "b"), gpus=1).text())
    cli("ingest", *tmp_path.glob("*.log"))
    cli("report", "-o", path := tmp_path / "review.html")
    with visit(browser, path.as_uri(), allowed=path.as_uri()) as page:
        card = page.locator(".card")
        expect(card).to_contain_text("0 passed, 0 failed and 5 are unknown")
        expect(card).to_contain_text("5 no_reference")
        expect(card.locator(".slowest tbody tr")).to_contain_text(["a2", "a4", "a0", "a1", "a3"])
        card.locator("h2 a").click()
        expect(page.locator(".heat td.inconclusive")).to_have_count(6)
        assert page.locator(".heat td.untested").count() == 0


def test_pages_say_that_it_is_paused_or_blind_and_wait_for_no_source(browser, make_site, tmp_path):
    cell = Cell.of(make_site, f"sqlite:///{tmp_path}/canary.db").opened()
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        hanging = Prometheus.model_validate({"url": url, "timeout": "1h"})
        site = replace(
            cell.site, config=cell.site.config.model_copy(update={"prometheus": hanging})
        )
        began = site.clock.now()
        cell.wait(hours=2)
        pause(site, "ana", HOSTILE)
        with site.store.write() as connection:
            sights.put(connection, FLAPS, Sight(began, began))
            sights.put(connection, FLAPS, Sight(site.clock.now(), None, why="it timed out"))
        with (
            serving(site, cell.cluster) as address,
            visit(browser, f"{address}capacity", allowed=address) as page,
        ):
            expect(page.locator(".notice")).to_contain_text("unavailable")
            page.goto(f"{address}nodes/n1")
            expect(page.locator("h1")).to_contain_text("not proven")
            expect(page.locator(".alarm")).to_contain_text(
                [
                    f"Paused by ana since {moment(site.clock.now())}: {HOSTILE}",
                    f"Blind to flaps since {moment(began)}: it timed out",
                ]
            )


def test_a_repaired_fault_stays_in_the_history_with_its_ticket(browser, make_site, tmp_path):
    cell = Cell.of(make_site, f"sqlite:///{tmp_path}/canary.db").opened()
    break_and_repair(cell)
    with serving(cell.site, cell.cluster) as address, visit(browser, address, address) as page:
        expect(page.locator("h1")).to_contain_text("Nothing needs a person")
        page.locator("table", has_text="recovered").get_by_role("link", name="n1").click()
        node = shown(page, "n1", charts=4)
        expect(node.locator("path[aria-label*='verdict: fail']").first).to_be_visible()
        node.get_by_role("link", name="Finding 1").first.click()
        with page.expect_download() as download:
            page.get_by_role("link", name="Download the ticket").click()
        assert b"mlx5_0" in zipfile.ZipFile(download.value.path()).read("summary.txt")


def test_a_bad_destination_is_refused_before_any_work(cli, tmp_path):
    for path in (tmp_path, tmp_path / "absent" / "review.html", tmp_path / "canary.db"):
        answer = cli("report", "-o", path)
        assert answer.code == 2 and "review.html" in answer.err
