"""The page is driven in headless Chromium, by a script that is appended to it."""

import base64
import html
import json
import re
import shutil
import subprocess

import networkx as nx
import numpy as np
import pytest

import neurosim as ns
from neurosim.cells import RateCells, SequenceSource
from neurosim.data import mnist
from neurosim.debug import write_replay
from neurosim.spins import Hopfield, Spins, corrupt
from tests.components import Counter, make_network, make_scheduler
from tests.debug.models import build_recurrent_scheduler

PRELUDE = """
const $ = selector => document.querySelector(selector), all = selector => [...document.querySelectorAll(selector)];
const pressKey = (key, more) =>
  document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true, ...more }));
const click = element => element.dispatchEvent(new MouseEvent("click", { bubbles: true }));
const getPixel = (canvas, x, y) => canvas.getContext("2d").getImageData(x * canvas.width, y * canvas.height, 1, 1).data;
const wait = milliseconds => new Promise(resolve => setTimeout(resolve, milliseconds));
"""


@pytest.fixture
def run_in_browser(tmp_path):
    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")

    def run_page_script(page, script):
        report = "value => { document.body.textContent = JSON.stringify(value); }"
        test_script = f"{PRELUDE}(async () => {{ {script} }})().catch(String).then({report});"
        (scripted_page := tmp_path / "scripted.html").write_text(
            f"{page.read_text('utf-8')}<script>{test_script}</script>", "utf-8"
        )
        flags = "headless no-sandbox disable-gpu no-first-run disable-background-networking disable-component-update"
        flags += " disable-sync dump-dom virtual-time-budget=20000 window-size=1000,800"
        command = [
            browser,
            *(f"--{flag}" for flag in flags.split()),
            f"--user-data-dir={tmp_path}",
            scripted_page.as_uri(),
        ]
        dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True).stdout
        return json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))

    return run_page_script


def read_page_data(page):
    return json.loads(re.search(r'application/json">(.*?)</script>', page.read_text("utf-8"))[1])


def test_the_controls_move_through_time_and_every_view_draws(run_in_browser, tmp_path):
    frames = -np.ones((12, 36), np.int8)
    frames[6:, :6] = 1  # The top row of the picture becomes positive at tick 7.
    sim = ns.Scheduler(make_network(count=Counter(), picture=SequenceSource(frames)))
    trace = sim.run(12, record=["count.x", "picture.x"], record_initial=True)
    observations = run_in_browser(
        write_replay(tmp_path / "page.html", sim.network, trace),
        """
        const observations = [], isTopDark = () => getPixel($("canvas"), 0.5, 0.05)[0] < 100;
        $("#slider").value = 6; $("#slider").dispatchEvent(new Event("input"));
        observations.push([$("#tick").textContent, isTopDark()]);
        pressKey("ArrowRight");
        observations.push([$("#tick").textContent, isTopDark()]);
        const pictures = all("[data-view]").map(button => (click(button), $("canvas").toDataURL()));
        click(all(".node").find(node => node.textContent.startsWith("count")));
        pressKey("ArrowLeft");
        observations.push($(".values").textContent);
        pressKey("ArrowLeft", { shiftKey: true });
        click($("#play"));
        observations.push($("#play").textContent);
        await wait(10000);
        return [...observations, $("#tick").textContent,
            $("#play").textContent, new Set(pictures).size, all(".note").length];
        """,
    )
    assert observations == [["tick 6", False], ["tick 7", True], "6", "Pause", "tick 12", "Play", 4, 0]


def test_a_recalled_hopfield_digit_is_drawn_on_the_page(run_in_browser, tmp_path):
    digits = np.where(mnist.sample().train_images[:3].reshape(3, 784) > 127, 1, -1)
    cue = corrupt(digits[0], 0.8, rng=0)
    spins = Spins(Hopfield(784, rule="projection").store(digits), cue, per_tick="flip", rng=0)
    debugger = ns.Debugger(ns.Scheduler(make_network(digit=spins)))
    debugger.watch("digit.converged", above=0)
    debugger.run(2000)
    script = """
        const canvas = $("canvas"), side = canvas.height / canvas.width;
        const isDark = i =>
            getPixel(canvas, 0.5 + side * (i % 28 - 13.5) / 28, (Math.floor(i / 28) + 0.5) / 28)[0] < 99;
        return ["Home", "End"].map(key => (pressKey(key), Array.from({ length: 784 }, (_, i) => (isDark(i) ? 1 : -1))));
    """
    assert run_in_browser(debugger.export(tmp_path / "page.html"), script) == [cue.tolist(), digits[0].tolist()]


def test_names_are_escaped_and_nothing_is_fetched(run_in_browser, tmp_path):
    name, title = "<img src=x onerror=\"window['hit']=1\"><!--<script>", "</script></title><b>{{ 7*7 }} & é"
    sim = ns.Scheduler(make_network(**{name: Counter()}))
    page = write_replay(tmp_path / "page.html", sim.network, sim.run(3, record="*.x"), title=title)
    script = 'return [$("h1").textContent, $("option").textContent, all("img, b").length, "hit" in window];'
    assert run_in_browser(page, script) == [title, name, 0, False]
    assert not re.search(r"https?:|<link|\bsrc=[\"']", page.read_text("utf-8"))


def test_a_thousand_components_and_a_long_run_are_subsampled_with_a_note(run_in_browser, tmp_path):
    net = ns.Network.from_networkx(nx.grid_2d_graph(25, 40), lambda node: RateCells(bias=node[0] / 25))
    net.add("wide", RateCells(40_000), every=10_000, label=(30, 0))
    debugger = ns.Debugger(ns.Scheduler(net))
    debugger.step(5000)
    page = debugger.export(tmp_path / "page.html")
    assert page.stat().st_size < 20e6
    script = """
        click(all(".node").find(node => node.textContent === "wide")); pressKey("End");
        return [all(".node").length, $("#tick").textContent, all(".note").map(note => note.textContent).join(" ")];
    """
    nodes, tick, notes = run_in_browser(page, script)
    assert (nodes, tick) == (1001, "tick 5,000")
    assert re.search(r"Subsampled to \d+ of 5,001 ticks.*Subsampled to 16,384 of 40,000 elements", notes)


@pytest.mark.parametrize("graph", [nx.cycle_graph(1000), nx.path_graph(300)])
def test_a_long_ring_or_chain_is_laid_out_along_a_circle_for_any_insertion_order(graph, tmp_path):
    shuffled = nx.empty_graph(np.random.default_rng(0).permutation(len(graph)).tolist())
    shuffled.add_edges_from(graph.edges)
    sim = ns.Scheduler(ns.Network.from_networkx(shuffled, lambda _: RateCells()))
    data = read_page_data(write_replay(tmp_path / "page.html", sim.network, sim.run(1, record="*.x")))
    positions = (np.array(data["positions"])[np.argsort(list(map(int, data["nodes"])))] - 0.5) @ [1, 1j]
    angle_steps = np.diff(np.unwrap(np.angle(positions[::5])))
    assert abs(positions) == pytest.approx(0.5, abs=0.05)
    assert (angle_steps > 0).all() or (angle_steps < 0).all()


def test_a_hundred_thousand_ticks_make_a_small_page_with_exact_values(tmp_path):
    sim = make_scheduler(Counter())
    page = write_replay(tmp_path / "page.html", sim.network, sim.run(100_000, record="a.x"))
    data = read_page_data(page)
    values = np.frombuffer(base64.b64decode(data["components"][0]["fields"][0]["data"]), "<f4")
    assert values.tolist() == data["ticks"]
    assert (data["ticks"][0], data["ticks"][-1]) == (1, 100_000)
    assert "Subsampled to 2,000 of 100,000 ticks" in page.read_text("utf-8")
    assert page.stat().st_size < 100_000


def test_a_debugger_exports_ports_changing_fields_and_quantities_without_moving(tmp_path):
    debugger = ns.Debugger(build_recurrent_scheduler())
    debugger.define("size", np.linalg.norm, "synapse.W")
    debugger.step(30)
    debugger.back(5)
    data = read_page_data(debugger.export(tmp_path / "page.html", views={"a.x": "raster"}))
    fields = {c["name"]: {field["name"]: field["view"] for field in c["fields"]} for c in data["components"]}
    assert (debugger.tick, data["ticks"]) == (25, list(range(31)))
    assert list(fields["synapse"]) == ["x", "pre", "post", "W"]
    assert (fields["a"], fields[""]) == ({"x": "raster", "u": "line"}, {"size": "line"})


def test_invalid_arguments_raise_descriptive_errors(tmp_path):
    sim = make_scheduler(Counter())
    with pytest.raises(ValueError, match="empty"):
        write_replay(tmp_path / "page.html", sim.network, sim.run(0, record="a.x"))
    with pytest.raises(ValueError, match=r"Did you mean 'a\.x'"):
        write_replay(tmp_path / "page.html", sim.network, sim.run(1, record="a.x"), views={"a.y": "line"})
    with pytest.raises(TypeError, match="a Network"):
        write_replay(tmp_path / "page.html", sim, None)
