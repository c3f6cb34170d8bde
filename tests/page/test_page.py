"""The HTML page, in real headless Chromium."""

import json
import shutil
import sys

import pytest
import ridgeline
from ranks import write_job
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait
from test_other_profilers import xla_trace
from test_serving import server
from test_tune import loads_slowly
from traces import EXAMPLES, FIXTURES, call, example, kernel, op, run, step, trace

GPT2, MLP = EXAMPLES / "gpt2-train.json.zst", EXAMPLES / "mlp-sync.json.zst"
ACCOUNT = FIXTURES / "recording-format-1-account.json.zst"
HOSTILE = "</script><!--<img src=x onerror=alert(1)>\"'&amp;{{script}}"


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    for flag in ("--headless", "--no-sandbox", "--disable-gpu", "--window-size=1200,900"):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


@pytest.fixture
def page(browser, tmp_path):
    """Opens a command's page. Afterwards, nothing may have been logged or fetched."""
    path = tmp_path / "page.html"

    def open_page(*words, stdin=b""):
        assert run(*words, "--html", path, stdin=stdin).returncode == 0
        browser.get(path.as_uri())
        return browser

    browser.get("about:blank")
    browser.get_log("performance")
    yield open_page
    assert browser.get_log("browser") == []
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    requests = [e["params"] for e in events if e["method"] == "Network.requestWillBeSent"]
    assert {request["request"]["url"] for request in requests} - {"data:,"} == {path.as_uri()}


def find(shown, selector):
    return WebDriverWait(shown, 10).until(lambda _: shown.find_element(By.CSS_SELECTOR, selector))


def column(shown, table, number):
    cells = f"#{table} tr:not([hidden]) td:nth-child({number})"
    script = "return [...document.querySelectorAll(arguments[0])].map((cell) => cell.textContent)"
    return shown.execute_script(script, cells)


def drawing(shown):
    script = (
        "requestAnimationFrame(() => requestAnimationFrame(() => arguments[0](canvas.toDataURL())))"
    )
    return shown.execute_async_script("const canvas = document.querySelector('canvas');" + script)


def test_choosing_a_fix_changes_the_outcome_and_the_timeline(page):
    shown = page("report", GPT2)
    assert "memory-bound" in find(shown, "h1").text
    assert "With compile" in find(shown, "#outcome").text
    before = drawing(shown)
    shown.find_element(By.XPATH, "//label[b='fused-attention']").click()
    assert "scaled_dot_product_attention" in find(shown, "#outcome").text
    assert drawing(shown) != before


def test_zooming_by_button_and_by_keyboard(page):
    shown = page("report", GPT2)
    whole, whole_ms = drawing(shown), float(find(shown, "#shown").text.split()[1])
    shown.find_element(By.XPATH, "//button[.='Zoom in']").click()
    find(shown, "canvas").send_keys("+")
    assert float(find(shown, "#shown").text.split()[1]) == pytest.approx(whole_ms / 4, rel=0.01)
    assert drawing(shown) != whole
    find(shown, "canvas").send_keys("nnnn")  # past the frames, which come first
    assert "aten::" in find(shown, ".readout").text


def test_a_search_of_the_timeline_leads_to_a_kernel_and_its_launch_or_to_a_module(page):
    shown = page("report", ACCOUNT)
    whole, search = drawing(shown), find(shown, "[aria-label='Search the timeline']")
    search.send_keys("gammabeta")
    assert int(find(shown, "#found").text.split()[0]) >= 2
    assert drawing(shown) != whole
    search.send_keys("\n")
    assert "launched by aten::native_layer_norm_backward" in find(shown, ".readout").text
    search.clear()
    search.send_keys("MultiheadAttention\n")
    assert "module or line · MultiheadAttention" in find(shown, ".readout").text


def test_the_module_tree_opens_and_closes(page):
    shown = page("report", ACCOUNT)
    opened = column(shown, "modules", 1)
    assert any(name.startswith("LayerNorm") for name in opened)
    find(shown, "#modules button").click()
    assert [name.strip() for name in column(shown, "modules", 1)] == ["Tagger"]
    shown.switch_to.active_element.send_keys("\n")
    assert column(shown, "modules", 1) == opened


def test_the_whole_run_has_its_step_times_and_its_slowest_steps(page):
    series = {"steps_each": 4, "mean_ms": [10, 40, 10], "longest_ms": [11, 130, 11]}
    slowest = [{"step": 6, "ms": 130, "phase": "checkpoint", "frames": []}]
    account = {"steps": 12, "mean_ms": 20, "median_ms": 10, "series": series, "slowest": slowest}
    events = step(0, 0, 9000), op("aten::mm", 1, 9), call(2, 3), kernel(10, 8000)
    shown = page("report", "-", stdin=trace(*events, ridgeline={"format": 1}, runAccount=account))
    means = find(shown, "[aria-label='The time of each step'] polyline:last-of-type")
    first, second, third = (float(at.split(",")[1]) for at in means.get_attribute("points").split())
    assert first == third > second
    assert column(shown, "slowest", 3) == ["checkpoint"]


def test_a_sweep_is_a_curve(page):
    shown = page("whatif", GPT2, "--sweep", "batch")
    find(shown, "#sweep circle")
    points = shown.find_elements(By.CSS_SELECTOR, "[aria-label^='Step, with'] circle")
    heights = [-float(point.get_attribute("cy")) for point in points]
    assert (len(heights), heights) == (5, sorted(set(heights)))


def test_tables_sort_and_search_and_the_roofline_leads_to_a_row(page):
    shown = page("report", GPT2)
    for is_descending in (True, False):
        shown.find_element(By.XPATH, "//*[@id='ops']//button[.='Calls']").click()
        calls = [int(text.replace(",", "")) for text in column(shown, "ops", 4)]
        assert (
            calls
            == sorted(calls, reverse=is_descending)
            != sorted(calls, reverse=not is_descending)
        )
    find(shown, "#ops input").send_keys("ADDMM")
    assert set(column(shown, "ops", 1)) == {"addmm"}
    point = find(shown, "circle[aria-label^='aten::mm ']")
    point.send_keys("\n")
    assert shown.switch_to.active_element.text.startswith("mm ")


def test_the_navigation_leads_to_each_section(page):
    shown = page("report", GPT2)
    shown.find_element(By.XPATH, "//nav/a[.='Ops']").click()
    script = "return document.getElementById('ops').getBoundingClientRect().top"
    assert 0 < shown.execute_script(script) < 200


def test_names_stay_text(page):
    events = [step(0, 0, 90), op(HOSTILE, 1, 9), call(2, 3), kernel(10, 70, name=HOSTILE)]
    shown = page("report", "-", stdin=trace(*events))
    assert column(shown, "ops", 1) == [HOSTILE]
    assert not shown.find_elements(By.TAG_NAME, "img")


def test_a_step_of_very_many_kernels_makes_a_small_page(page, tmp_path):
    events = [step(0, 0, 1e6)]
    for i in range(1, 20_000):
        events += [call(50 * i, 3, i), kernel(50 * i + 9, 20, i, name=f"k{i}" + "x" * 300)]
    shown = page("report", "-", stdin=trace(*events))
    assert (tmp_path / "page.html").stat().st_size < 2e6
    assert len(column(shown, "kernels", 1)) == 500


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["whatif", GPT2, "--apply", "compile", "--batch-scale", "2"], "per sample"),
        (["whatif", GPT2, "--sweep", "batch"], "The sweep compares 5 choices"),
        (["report", ACCOUNT], "The whole run"),
        (["report", EXAMPLES / "ranks"], "Waiting for other ranks"),
        (["diff", MLP, GPT2], "What changed"),
        (["report", FIXTURES / "recording-format-1.json.gz"], "Clock and power"),
        (["report", "-"], "no GPU activity"),
    ],
)
def test_every_kind_of_page_fits_a_narrow_screen(page, words, expected):
    shown = page(*words, stdin=trace(op("aten::add", 1, 9)))
    narrow = {"width": 380, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    shown.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", narrow)
    width_px = shown.execute_script("return document.documentElement.scrollWidth")
    shown.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    assert expected in find(shown, "main").text
    assert width_px <= 380


def test_the_heat_map_is_darkest_on_the_straggler(page, tmp_path):
    (tmp_path / "job").mkdir()
    shown = page("report", write_job(tmp_path / "job", kernel_scales={2: 1.5}))
    find(shown, ".heat")
    shades = [
        float(c.value_of_css_property("opacity"))
        for c in shown.find_elements(By.CSS_SELECTOR, ".heat")
    ]
    assert [shade > 0.5 for shade in shades] == [cell // 4 == 2 for cell in range(16)]
    works = shown.find_elements(By.CSS_SELECTOR, "#ranks .split div:first-child")
    widths = [work.size["width"] for work in works]
    assert widths[2] > 1.2 * max(widths[:2] + widths[3:])
    assert column(shown, "collectives", 1) == ["all_reduce"]


def test_serving_and_memory_have_their_sections(page):
    assert column(page("report", "-", stdin=server("vLLM")), "kinds", 1) == ["prefill", "decode"]
    assert find(page("report", GPT2), "[aria-label='Memory through a step'] polygon")
    crash = page("report", FIXTURES / "out-of-memory-format-1.json.gz")
    assert "ran out of memory" in find(crash, "h1").text
    simulated = page("report", FIXTURES / "op-log-format-1-whole-run.json.gz")
    assert find(simulated, "h1").text.startswith("It would run out of memory on H100-SXM.")
    assert "more-gpus" in find(simulated, "body").text


def test_a_point_of_a_plans_trade_off_shows_its_case(page, tmp_path):
    (tmp_path / "gpu.toml").write_text(f'format = 1\nbase = "H200"\nname = {json.dumps(HOSTILE)}')
    load = "--rate", 5, "--input-len", 512, "--output-len", 64
    shown = page("plan", "serve", "--model", "llama3-8b", "--gpu", f"L4,{tmp_path}/gpu.toml", *load)
    assert HOSTILE in find(shown, "h1").text
    find(shown, "circle[aria-label*=' L4,']").send_keys("\n")
    assert " L4," in find(shown, "#chosen").text and "vllm serve" in find(shown, "#chosen").text


def test_causes_and_modules_are_on_the_page(page):
    assert "50,257" in page("report", GPT2).find_element(By.ID, "diagnoses").text
    scoped = page("report", "-", stdin=xla_trace(["jit(step)/net/<b>head/dot"]))
    assert "<b>head" in find(scoped, "#modules td[title$='net.<b>head']").text
    snapshot = page("report", FIXTURES / "snapshot.pickle.zst")
    assert "train_layers.py(7)" in snapshot.find_element(By.ID, "diagnoses").text


def test_a_diff_of_a_cut_trace_claims_no_change(page):
    shown = page("diff", GPT2, "-", stdin=example("gpt2-train")[:-400_000])
    assert "cannot be compared. stdin is cut short" in find(shown, "h1").text


def test_a_tuning_from_python_is_typed_and_has_a_page(browser, tmp_path):
    (tmp_path / "job.py").write_text(loads_slowly())
    job = [sys.executable, tmp_path / "job.py"]
    result = ridgeline.tune(job, tmp_path / "out", trials=2, exact=True, skip=["compile"])
    assert result.trials[1].step_ms * result.speedup == pytest.approx(result.trials[0].step_ms)
    assert "x faster" in str(result)
    (tmp_path / "page.html").write_text(result.to_html())
    browser.get((tmp_path / "page.html").as_uri())
    assert "faster" in find(browser, "h1").text
    assert "precision was kept. --mixed" in find(browser, "#mixed").text
    assert column(browser, "trials", 2) == ["Untouched", ", ".join(result.apply)]
    assert set(column(browser, "checks", 5)) == {"passed"}
    assert browser.get_log("browser") == []
