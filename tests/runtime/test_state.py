"""`State` outside the queue. Each program has a process of its own, since it has one State."""

import textwrap

from tests.runtime.stage import run_plain


def run(program):
    result = run_plain("-c", textwrap.dedent(program))
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


def test_importing_marea_loads_neither_numpy_nor_mpi():
    program = """
        import sys, marea
        print(marea.resumed(), issubclass(marea.Retired, SystemExit), hasattr(marea, "Stat"))
        print(set(marea.__all__) <= set(dir(marea)), {"numpy", "mpi4py"} & set(sys.modules))
    """
    assert run(program) == ["False True False", "True set()"]


def test_a_program_runs_as_if_marea_were_not_there():
    program = """
        import sys, weakref, marea, numpy as np
        u = np.zeros(3)
        state = marea.State(u=marea.Block(u), t=0.5)
        print(state.u is u, state.t, list(state.steps(3)), marea.split(5))
        print(sys.excepthook is sys.__excepthook__)
        watched = weakref.ref(u)
        state.u = u = None
        print(watched())
    """
    assert run(program) == ["True 0.5 [0, 1, 2] range(0, 5)", "True", "None"]


def test_a_state_that_cannot_be_sent_draws_a_warning_and_runs():
    program = "import marea; print(list(marea.State(jobs=[(n for n in [1])]).steps(2)))"
    result = run_plain("-c", program)
    assert (result.returncode, result.stdout) == (0, "[0, 1]\n")
    assert "warning: state.jobs[0] cannot be sent" in result.stderr


def test_mistakes_are_named_where_they_are_made():
    mistakes = {
        "State(steps=3)": "`steps` is State's own method",
        "State(u=Block([1, 2]))": "state.u is a list",
        "State(u=Block(np.ma.zeros(2)))": "state.u is a MaskedArray",
        "State(u=Block(np.array([None])))": "state.u has dtype object",
        "State(u=Block(np.zeros(3), axis=1))": "which has no axis 1",
        "State(u=Block(np.zeros(3), halo=2))": "too short for halo=2",
        "State(u=Block(np.zeros(3), halo=-1))": "cannot be -1",
        "State(u=Block(np.broadcast_to(1, 3)))": "state.u is read-only",
        "State(u=[Block(np.zeros(3))])": "state.u has a Block inside it",
        "State(u=(b := Block(np.zeros(3))), v=b)": "state.v is given a Block that another",
        "s = State(); s.u = Block(np.zeros(3))": "state.u can be wrapped only in State",
        "s.steps = 3": "`steps` is State's own method",
        "State()": "a program has one marea.State",
        "s.steps(); s.steps(2)": "a program has one steps() loop",
    }
    program = f"""
        import numpy as np
        from marea import Block, State
        for mistake in {list(mistakes)}:
            try:
                exec(mistake)
                print("accepted")
            except ValueError as error:
                print(error)
    """
    for words, line in zip(mistakes.values(), run(program), strict=True):
        assert words in line
