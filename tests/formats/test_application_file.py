import sys

import pytest

from marea.formats.application_file import read_application
from marea.model.application import Analytic, BlockLu, Fitted, Own
from marea.model.errors import InputError

ANALYTIC = 'rows = 10\n[model]\nkind = "analytic"\nseconds_per_row = 1\n'
FITTED = '[model]\nkind = "fitted"\nruns = "runs.csv"\n'


@pytest.fixture
def read(tmp_path):
    def read(text, **files):
        for name, content in files.items():
            (tmp_path / name.replace("_", ".")).write_bytes(content.encode())
        (tmp_path / "app.toml").write_text(text)
        return read_application(tmp_path / "app.toml", "app.toml")

    return read


def test_every_key_is_read_in_any_spelling(read):
    application = read(
        "Requirements = 'Cpus > Least'\nrank = 0\nrows = 1e4\nMemory-Per-Row = '1K'\n"
        "mapper = 'Time Balancing'\nsearch = 'annealing'\nseed = 3\ntimeout = '2min'\n"
        "attributes = { Least = 2 }\n"
        "[model]\nkind = 'Analytic'\nseconds_per_row = 1e-3\npattern = 'all_to_all'\n"
        "message_size = 80\n"
    )
    assert application.model == Analytic(1e-3, pattern="all-to-all", message_size=80)
    assert application.requirements.place == "app.toml, line 1"
    assert (application.name, application.rows, application.memory_per_row) == ("app", 10**4, 1024)
    assert (application.timeout, application.attributes) == (120, (("Least", 2),))


def test_an_order_or_data_brings_its_mapper_and_lu_its_memory(read):
    assert read('order = "b,a[1-2]"').order == ("b", "a1", "a2")
    near = read(f'memory_per_row = 8\ndata = {{ "a[1-2]" = 3, lab = 1 }}\n{ANALYTIC}')
    assert (near.mapper, dict(near.data)) == ("data-locality", {"a1": 1.5, "a2": 1.5, "lab": 1})
    lu = read('rows = 100\n[model]\nkind = "lu"\ngflops = 5')
    assert (lu.model, lu.mapper, lu.memory_per_row) == (BlockLu(5), "none", 800)


def test_an_own_model_is_found_beside_the_file_and_not_run(read, tmp_path):
    text = '[model]\nkind = "own"\nfile = "m.py"\nparameters = { n = 5 }'
    assert read(text, m_py="raise").model == Own(str(tmp_path / "m.py"), "predict", (("n", 5),))


@pytest.mark.parametrize(
    "table",
    [
        "ranks,seconds\n1,10.5\n2,7\n2,6\n",
        "\ufeffScaling of heat\r\n\r\nhost;NP;Time (s)\r\nx;2;6\r\n;;\r\nx;1;10,5\r\n",
        "run,ranks,seconds\na,1,10.5\nb,2,6\nTotal,3,16.5\n",
        "seconds\tprocesses\n10.5\t1\n6\t2\n",
        "ranks   wall_s\n  1     10.5\n  2     6\n",
    ],
)
def test_runs_are_read_as_they_are_saved(read, table):
    assert read(f"{FITTED}speed = 2", runs_csv=table).model == Fitted(((1, 21), (2, 12)))


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ("n,t\n1,2\n", "no header names"),
        ("ranks,minutes\n1,2\n", "no header names"),
        ("ranks;seconds\n1;1,250\n2;7\n", "line 2: '1,250' is not a time"),
        ("ranks,seconds\n1,10,5\n2,7\n", "line 2: its cells do not match"),
        ("ranks,seconds\n1,5\n2,\n", "line 3: '' is not a time"),
        ("ranks,seconds\n1,5\n1,4\n", "2 to 200 sizes"),
    ],
)
def test_doubtful_runs_are_refused(read, table, words):
    with pytest.raises(InputError, match=words):
        read(FITTED, runs_csv=table)


@pytest.mark.parametrize(
    ("expression", "column", "words"),
    [
        ("Memory >= && Cpus > 1", 11, "&& cannot stand here"),
        ('Arch = "X86_64"', 6, "compare with =="),
        ("Cpus > 1 and GPUs > 0", 10, "write &&"),
        ("Memory > 4G", 11, "numbers have no unit"),
        ('f(a ? {1, 2} : [b = 1].b, "x") > > 2', 34, "> cannot stand here"),
        ("(Cpus > 1", 10, "it ends too soon; add )"),
        ("Cpus > 1)", 9, ") cannot stand here"),
        ("Cpus\xa0> 1", 5, "no-break spaces"),
        ("Cpus >", 7, "it ends too soon"),
        ('Arch == "X86', 9, "close this quote"),
        ("true; Other = 2", 5, "; cannot stand here"),
        ("Arch == \u201cX86\u201d", 9, "typographic"),
    ],
)
def test_a_malformed_expression_is_shown_with_its_place(read, expression, column, words):
    with pytest.raises(InputError) as caught:
        read(f"rows = 5\nrequirements = '{expression}'")
    first, shown, caret = str(caught.value).split("\n")
    assert first.startswith(f"app.toml, line 2: requirements: at column {column}: ")
    assert words in first
    assert (shown, caret) == (f"    {expression}", " " * (3 + column) + "^")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("rank = '''\na +\n  * b'''", "at line 2 of the expression, column 3"),
        (f"rank = '{'(' * 200}1{')' * 200}'", "nests over 100 deep"),
        (f"rank = '{'1+' * 6000}1'", "over 10,000 characters"),
        ('mapper = "balanced"', "line 1: mapper: 'balanced' is not a choice"),
        ('mapper = "order"', "it needs order"),
        ('mapper = "equal"\norder = "a"', "line 2: order: only the mapper order"),
        ("data = { a = 1 }", "give memory_per_row and an analytic or fitted model"),
        ("memory_per_row = 8", "needs the number of rows"),
        ('[model]\nkind = "analytic"\nseconds_per_row = 1', "add rows"),
        (f"{ANALYTIC}rows = 4", "line 5: rows: .* move it above"),
        (f"{ANALYTIC}gflops = 4", "line 5: gflops: the model analytic takes only"),
        (f"{ANALYTIC}step = 4", "did you mean steps"),
        ('[model]\nkind = "lu"', "gflops is missing"),
        ('[model]\nkind = "own"\nfile = "gone.py"', "there is no file"),
        ('rows = 9\nmapper = "equal"\n[model]\nkind = "lu"\ngflops = 1', "splits itself"),
        ('timeout = "1h"', "up to 10 minutes"),
        ("attributes = { a = 1, A = 2 }", "it repeats a"),
        ("version = 2", "upgrade"),
    ],
)
def test_a_mistake_is_told_with_its_cure(read, text, words):
    with pytest.raises(InputError, match=words):
        read(text)


def test_only_expressions_need_the_extra(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "classad2", None)
    assert read(ANALYTIC).rows == 10
    with pytest.raises(InputError, match=r"pip install 'marea\[classad\]'"):
        read("rank = 'Memory'")
