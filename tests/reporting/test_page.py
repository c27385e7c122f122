import pytest

from marea import study
from tests.studies import HOSTILE, hostile_log, marea, swf, toml

pytestmark = pytest.mark.slow

TIMES = """(() => {
  const times = Bokeh.documents[0].get_model_by_name("gantt-times")
  return times.end - times.start
})()"""


@pytest.fixture
def show(browser):
    """Opens a report. Until the test ends, it may log no error and ask for nothing."""
    page, trouble = browser.new_page(offline=True), []
    page.set_default_timeout(120_000)
    page.on("pageerror", trouble.append)
    page.on("console", lambda line: line.type in ("error", "warning") and trouble.append(line.text))

    def show(path):
        page.on("request", lambda asked: asked.url != path.as_uri() and trouble.append(asked.url))
        page.goto(path.as_uri())
        page.wait_for_function("Bokeh.documents[0]?.is_idle")
        for chart in page.locator("[id^=chart-]").all():
            assert chart.locator("canvas").count()
        return page

    yield show
    page.close()
    assert not trouble


def gantt_point(page, across):
    chart = page.locator("#chart-gantt-0")
    chart.scroll_into_view_if_needed()
    box = chart.bounding_box()
    return box["x"] + 76 + (box["width"] - 106) * across, box["y"] + box["height"] / 2


def test_a_comparison_opens_offline_and_its_gantt_chart_zooms(show, tmp_path):
    log, report = tmp_path / "log.swf", tmp_path / "report.html"
    marea("generate", "--jobs", 400, "--cores", 32, "-o", log)
    policies = "--policy", "easy", "--policy", "elastic"
    marea("compare", log, *policies, "--malleable", 0.5, "--report", report)
    page = show(report)
    assert "sooner on average than under “easy”" in page.inner_text("h1")
    assert "50% of parallel jobs were malleable" in page.inner_text("aside")
    assert "generated, not real" in page.inner_text("aside")
    for part in ("gains", "kinds", "chart-sweep", "chart-use", "sizes", "users", "chart-gantt-1"):
        assert page.is_visible(f"#{part}")
    assert not page.is_visible("#closeness")
    before = page.evaluate(TIMES)
    x, y = gantt_point(page, 0.4)
    page.mouse.move(x, y - 60)
    page.mouse.down()
    page.mouse.move(x + 150, y + 60, steps=5)
    page.mouse.up()
    page.wait_for_function(f"{TIMES} < {before / 3}")


def test_names_stay_text_in_tables_and_tooltips(show, tmp_path):
    log, report = hostile_log(tmp_path / "<img src=x>$$a$$.txt"), tmp_path / "report.html"
    marea("compare", log, "--cores", 4, "--policy", "fcfs", "--policy", "easy", "--report", report)
    page = show(report)
    assert sorted(page.locator("#users tbody th").all_inner_texts()) == sorted(HOSTILE)
    assert log.name in page.inner_text(".source")
    assert page.is_visible("#closeness")
    for place, name in enumerate(HOSTILE):
        page.mouse.move(*gantt_point(page, (place + 0.5) / len(HOSTILE)), steps=3)
        page.get_by_text(f"{place + 1} {name[:39]}").wait_for()
    assert page.evaluate("window.hacked") is None
    assert page.locator("img").count() == 0


@pytest.mark.parametrize("runtime", [0.001, 5])
def test_a_single_job_makes_a_report(show, tmp_path, runtime):
    workload = toml(tmp_path / "w.toml", [{"runtime": runtime}])
    study.write_report(study.simulate(workload), tmp_path / "report.html")
    assert "waited 0 s" in show(tmp_path / "report.html").inner_text("h1")


def test_no_job_makes_none(tmp_path):
    log, report = swf(tmp_path / "log.swf", [(1, 0, 0, 9, 99, 9, 1)]), tmp_path / "report.html"
    assert "nothing to report" in marea("simulate", log, "--report", report, expect=2).stderr
    assert not report.exists()


def test_the_page_stays_under_5_mb_with_the_costliest_names_and_says_what_it_samples(tmp_path):
    name = "🌊" * 60
    rows = (f"{n}|{n}{name}|{n}{name}|{1_700_000_000 + n}|00:50:00|1\n" for n in range(1, 9000))
    (log := tmp_path / "log").write_text(
        "JobID|User|JobName|Submit|Elapsed|NCPUS\n" + "".join(rows)
    )
    study.write_report(study.compare(log, ["fcfs", "easy"], cores=2000), tmp_path / "report.html")
    page = (tmp_path / "report.html").read_bytes()
    assert len(page) < 5_000_000
    assert b"This is a sample" in page
    assert b"largest boxes are drawn" in page
