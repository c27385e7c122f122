import pytest

from marea.formats.meters.files import read_meter
from marea.model.errors import InputError

RULE = "-" * 40 + "\n"
SOCKET = """\
Measure for socket {} on CPU 0
Domain PKG:
Energy consumed: 40 Joules
Power consumed: 20 Watt
Domain PP0:
Energy consumed: 30 Joules
Power consumed: 15 Watt
Domain DRAM:
Energy consumed: 2.5 Joules
Power consumed: 1.25 Watt
"""
POWERMETER = f"{RULE}Runtime: 2 s\n{SOCKET.format(0)}\n{SOCKET.format(1)}{RULE}"
PERFCTR = """\
the program says hello, world
Group 1: ENERGY
+-----------------+---------+------------+------------+
|      Event      | Counter | HWThread 0 | HWThread 1 |
+-----------------+---------+------------+------------+
|  PWR_PKG_ENERGY |   PWR0  |         80 |          0 |
| PWR_DRAM_ENERGY |   PWR3  |          5 |          - |
+-----------------+---------+------------+------------+

+---------------------+------------+------------+
|        Metric       | HWThread 0 | HWThread 1 |
+---------------------+------------+------------+
| Runtime (RDTSC) [s] |          2 |          2 |
|      Energy [J]     |         80 |          0 |
|   Energy PP0 [J]    |         60 |          0 |
|   Energy DRAM [J]   |          5 |          0 |
+---------------------+------------+------------+
"""
PERF = """\
 Performance counter stats for 'system wide':

             80.00 Joules power/energy-pkg/
             60.00 Joules power/energy-cores/
              5.00 Joules power/energy-ram/

       2.000000000 seconds time elapsed
"""
SACCT = """\
JobID        ElapsedRaw ConsumedEnergyRaw
------------ ---------- -----------------
7                     3
7.batch               3                20
7.0                   1                40
7.1                   1                45
""".replace("3\n7.b", "3" + " " * 18 + "\n7.b")
NVIDIA = """\
timestamp, index, power.draw [W]
2024/01/31 23:59:59.000, 0, 30.00 W
2024/01/31 23:59:59.001, 1, 2.50 W
2024/02/01 00:00:01.000, 0, 50.00 W
2024/02/01 00:00:01.001, 1, 2.50 W
"""
EIGHTY_FIVE_IN_TWO = [
    POWERMETER,
    PERFCTR,
    PERF,
    PERF.replace(".", ","),
    "S0;1;40.00;Joules;power/energy-pkg/;2000;100.00;;\nS1;1;45.00;Joules;power/energy-pkg/;2;1;;\n"
    "2000000000;ns;duration_time;2000000000;100.00;;\n",
    "1.000000000,40,50,Joules,power/energy-pkg/,1,100,00\n2.000000000,44,50,Joules,power/energy-pkg/,1\n",
    '{"interval" : 2.000000000, "counter-value" : "85.000000", "event" : "power/energy-psys/"}\n',
    "     2.000000000   85.00 Joules power/energy-pkg/\n\n" + PERF.replace("60.00", "0.00"),
    "  2.000000000,85.00,Joules,power/energy-pkg/,1\n  summary,85.00,Joules,power/energy-pkg/,1\n",
    "S0,1,85.00,Joules,power/energy-pkg/,1,100.00,,\nS0,1,2000000000,ns,duration_time,1,100.00,,\n",
    '{"counter-value" : "85.000000", "unit" : "Joules", "event" : "power/energy-pkg/"}\n'
    '{"counter-value" : "2000000000.000000", "unit" : "ns", "event" : "duration_time"}\n',
    SACCT,
    "JobID|Elapsed|ConsumedEnergy\n7|00:00:02|0.085K\n7.0|00:00:02|0.085K\n",
    NVIDIA,
]


@pytest.fixture
def read(tmp_path):
    def read_text(text):
        (tmp_path / "meter.txt").write_bytes(text.encode())
        return read_meter(tmp_path / "meter.txt")

    return read_text


@pytest.mark.parametrize("text", EIGHTY_FIVE_IN_TWO)
def test_every_joule_counts_once_however_the_file_was_saved(read, text):
    for saved in (
        text,
        "\ufeff" + text.replace("\n", "\r\n"),
        f"Tuesday's run\n\n{text}\n\n",
        text.replace(" ", "\xa0"),
        text.replace("\n", "\x1b[0m\n\x1b[1;32m"),
    ):
        reading = read(saved)
        assert (reading.joules, reading.seconds, reading.reason) == (85, 2, None)


@pytest.mark.parametrize(
    ("text", "whole_from"),
    [(POWERMETER, "Energy"), (PERFCTR, "|   Energy D"), (PERF, "80.00 Joules power/energy-p")],
)
def test_a_file_cut_anywhere_gives_the_whole_or_nothing(read, text, whole_from):
    readings = [read(text[:end]) for end in range(text.index(whole_from) + 30, len(text))]
    assert {reading.joules for reading in readings} == {None, 85}
    assert all(reading.joules or reading.reason for reading in readings)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (SACCT[:-2], "line 6: the output is cut short"),
        (NVIDIA[:-5], "line 5: the output is cut short"),
        (PERF.replace("5.00 Joules", "5.00 Joul?"), "line 5: the output is cut short or damaged"),
        ("80.00,Joules,power/energy-pkg/,1,100.00,,\n5.00,Joules,pow", "line 2: the output is cut"),
        (PERF.replace("80.00", "<not supported>"), "power/energy-pkg/ is not supported"),
        ("syntax error: 'power/energy-pkg/'\n Cannot find PMU `power'", "offers perf no energy"),
        ("<not counted>,Joules,power/energy-pkg/,0,0.00,,\n", "is not counted"),
        ("60.00,Joules,power/energy-cores/,1,100.00,,\n", "only cores and not the package"),
        (POWERMETER.replace("40 J", "0 J"), "every counter reads 0"),
        (POWERMETER.replace("40 J", "nan J"), "line 5: 'nan' is not a number"),
        (POWERMETER.replace("40 J", "-4 J"), "'-4' is not a number from 0 up"),
        ("JobID|ConsumedEnergyRaw\n7|0\n8|18446744073709551614\n", "Slurm recorded no energy"),
        (NVIDIA.replace("30.00 W", "[N/A]"), "does not report its power"),
    ],
)
def test_what_cannot_be_trusted_is_unknown_with_its_cause(read, text, cause):
    reading = read(text)
    assert reading.joules is None
    assert cause in reading.reason


def test_thousands_are_read_in_any_locale(read):
    for amount in ("1,080.00", "1.080,00", "1080.00"):
        assert read(PERF.replace("80.00", amount)).joules == 1085


def test_a_file_of_no_meter_is_refused(read):
    with pytest.raises(InputError, match=r"meter.txt, line 1: no energy figures found; give"):
        read("nodes,seconds\n1,2\n")


@pytest.mark.parametrize(
    ("name", "joules", "seconds"),
    [
        ("likwid/powermeter-cascadelake-2socket.txt", 1152.58, 7.9624),
        ("likwid/powermeter-haswell-1socket.txt", 7.19739 + 0.364752, 0.500555),
        ("likwid/powermeter-skylake-2socket.txt", 3364.62 + 1378.37 + 5068.51 + 605.982, 100.139),
        ("likwid/powermeter-amd-truncated.txt", None, None),
        ("likwid/perfctr-O-coffeelake-regions.csv", 0.0126 + 0.0939 + 0.0611, 0.013161),
        ("likwid/perfctr-amd-2socket-stat.txt", 3336.06, 10.0102),
        ("likwid/perfctr-icelake-region.txt", 189.5917, 12.10384),
        ("likwid/perfctr-skylake-2socket-memdp.txt", 8.4349 + 1.0705, 0.136752),
        ("likwid/perfctr-timeline-amd-2socket.txt", 137.283, 1.10058),
        ("perf/stat-not-supported.txt", None, None),
        ("perf/stat-text.txt", 51.58 + 27.38, 5.00305),
        ("perf/stat-x-interval.csv", 9.93 + 9.76, 2.00239),
        ("perf/stat-x.csv", 893.33 + 892.02 + 892.66, None),
        ("archer2-frequency/CP2K_Energy.log", 4091363, 130),
        ("archer2-frequency/HPL_energy.200GHz.202302081527", 1804853, 5138),
        ("archer2-frequency/CASTEP_al3x3_energy_3053576.dat", 285487 + 317188, 181 + 164),
        ("archer2-frequency/GROMACS_results.dat", 1193291, 856),
    ],
)
def test_real_output_gives_its_joules(shared, name, joules, seconds):
    reading = read_meter(shared / "data" / "energy" / name)
    for found, expected in ((reading.joules, joules), (reading.seconds, seconds)):
        assert found == (expected and pytest.approx(expected, rel=1e-5))
    assert (reading.reason is None) == (joules is not None)
