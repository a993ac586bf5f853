import numpy as np
import pandas
import pytest
from numpy.testing import assert_allclose
from scipy import io

from jaxctrl.files.logs import read_log

ROWS = [(0.5 * k, 1200.25 + 100 * (k % 3), -0.125 * k * (-1) ** k) for k in range(12)]
HEADER = "Time,Flow (L/min),Temp °C"
CLEAN = "\n".join([HEADER, *(",".join(map(str, row)) for row in ROWS)]) + "\n"


def read(tmp_path, text, encoding="utf-8", columns=("flow", "Temp °C"), **options):
    (tmp_path / "log.txt").write_bytes(text.encode(encoding))
    return read_log(tmp_path / "log.txt", columns[:1], columns[1:], **options)


def with_rows(spell):
    return "\n".join([HEADER, *(spell(*row) for row in ROWS)])


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8-sig"),
        (CLEAN.replace("\n", "\r\n").replace(",", "\t"), "utf-16"),
        (CLEAN.replace(",", ";").replace(".", ","), "cp1252"),
        (CLEAN.replace(",", "   ").replace(".", ","), "utf-8"),
        (CLEAN.upper().replace(",", " , ").replace("\n", ",\n,,\n\n"), "utf-8"),
        (CLEAN.replace("-", "−"), "utf-8"),
        (
            "Rig 3, run 12\nRate,2\n\n" + CLEAN.replace("C\n", "C\ns,L/min,degC\n") + "# end",
            "utf-8",
        ),
        (with_rows(lambda t, u, y: f'"{t}","{u:,}","{y}"'), "utf-8"),
        (with_rows(lambda t, u, y: f"31/01/2024 23:59:{t:06.3f},{u},{y}"), "utf-8"),
        (with_rows(lambda t, u, y: f"08:15:{t:06.3f},{u},{y}"), "utf-8"),
        (
            with_rows(lambda t, u, y: f"2026-03-04T09:00:{t:04.1f},{u},{y}".replace(".0,", ",", 1)),
            "utf-8",
        ),
        (with_rows(lambda t, u, y: f"{46085.25 + t / 86400:.11f},{u},{y}"), "utf-8"),
        (CLEAN.replace("C\n", "C,\n"), "utf-8"),
        ("\n".join([HEADER, *CLEAN.splitlines()[:0:-1]]), "utf-8"),
    ],
)
def test_files_as_people_save_them(tmp_path, text, encoding):
    log = read(tmp_path, text, encoding)
    assert_allclose(np.c_[log.u, log.y], np.array(ROWS)[:, 1:])
    assert log.dt == 0.5


@pytest.mark.parametrize("header", ["", "0 1 2\n"])
def test_no_names_and_a_clock_with_jitter(tmp_path, header):
    text = "\n".join(f" {t + 0.03 * (k % 2)}  {u:e} {y}\t" for k, (t, u, y) in enumerate(ROWS))
    log = read(tmp_path, header + text, columns=("1", "2"))
    assert len(log.y) == 12
    assert_allclose(log.dt, 0.5, rtol=0.01)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            CLEAN.replace("2.0,1300.25,-0.5\n", "2.0,1300.25,-0.5\n" * 2),
            "repeated or misplaced row at line 7",
        ),
        (
            CLEAN.replace("0.0,1200.25,-0.0", "0.0,off,#DIV/0!"),
            "'off', which is no number, on line 2",
        ),
        (CLEAN + "Total,15603,-0.75", "Line 14 has no time in column Time: 'Total'"),
        (CLEAN.replace("2.0,1300.25", "2.0,1300,25"), "Line 6 has 4 fields"),
        (
            with_rows(lambda t, u, y: f'{2 * t:.0f},"{u:,.0f}",{8 * y:.0f}'),
            "decimal comma or a thousands separator",
        ),
        (with_rows(lambda t, u, y: f"{t**2},{u},{y}").replace("Time", "Uhr"), "uneven step"),
        (with_rows(lambda t, u, y: f"08:{2 * t:02.0f},{u},{y}"), "hours and minutes"),
        (CLEAN.replace("Flow", "Flux"), "no column 'flow'"),
        (HEADER, "no rows"),
    ],
)
def test_bad_files_name_the_line_or_the_column(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize("marks", [",.", ".,", "'.", " ,"])
def test_another_column_shows_which_mark_separates_thousands(tmp_path, marks):
    text = with_rows(lambda t, u, y: f"{t}\t{u:,.0f}\t{y}").translate(str.maketrans(",.", marks))
    log = read(tmp_path, "\n".join([HEADER.replace(",", "\t"), *text.splitlines()[1:]]))
    assert_allclose(np.c_[log.u, log.y], np.array(ROWS)[:, 1:] - [0.25, 0])


def test_gaps_and_missing_cells_are_kept_and_named(tmp_path):
    log = read(tmp_path, CLEAN.replace("2.0,1300.25,-0.5\n", "").replace("4.0,1400.25", "4.0,#N/A"))
    expected = np.array(ROWS)[:, 1:]
    expected[4] = expected[8, 0] = np.nan
    assert_allclose(np.c_[log.u, log.y], expected)
    assert log.dt == 0.5
    assert ["line 9" in log.notes[0], "line 6" in log.notes[2]] == [True, True]


def test_a_given_dt_settles_the_clock(tmp_path):
    log = read(tmp_path, with_rows(lambda t, u, y: f"{t // 2},{u},{y}"), dt=0.25)
    assert (log.dt, len(log.y)) == (0.25, 12)


def test_workbooks_and_matlab_files(tmp_path):
    t, u, y = np.array(ROWS).T
    times = pandas.Timestamp("2026-03-04") + pandas.to_timedelta(t, "s")
    with pandas.ExcelWriter(tmp_path / "log.xlsx") as book:
        pandas.DataFrame(["Rig 3"]).to_excel(book, sheet_name="about")
        table = pandas.DataFrame({"When": times, "Flow": u, "Temp": y})
        table.to_excel(book, sheet_name="data", startrow=2, startcol=1, index=False)
    io.savemat(tmp_path / "log.mat", {"flow": u, "run": {"z": np.c_[y, u]}, "Ts": 0.5})
    for name, output in (("log.xlsx", "temp"), ("log.mat", "run.z.0")):
        log = read_log(tmp_path / name, ["flow"], [output])
        assert_allclose(np.c_[log.u, log.y], np.c_[u, y])
        assert log.dt == 0.5
        (tmp_path / name).write_text(CLEAN)
        with pytest.raises(ValueError, match="This is not a"):
            read_log(tmp_path / name, ["flow"], [output])


K = np.arange(120)


def stamps(step, spelling):
    return (pandas.Timestamp("2024-03-01 08:00") + pandas.to_timedelta(step * K, "s")).strftime(
        spelling
    )


@pytest.mark.parametrize(
    ("others", "dt"),
    [
        ({"time_s": 43200 + K / 24}, 1 / 24),
        ({"Time": 43200 + K / 30}, 1 / 30),
        ({"Time": 739000 + K / 1440}, 60),
        ({"last_update_ms": 30000 + K}, 1),
        ({"energy": np.cumsum(0.3 + 0.01 * np.sin(K)), "Elapsed (s)": K}, 1),
        ({"T_amb": 20 + K / 100, "T": np.sin(K), "elapsed": K / 2}, 0.5),
        ({"": 5 * K, "Uhr": K / 2}, 0.5),
        ({"when": stamps(60, "%Y%m%d%H%M%S")}, 60),
        ({"when": stamps(5, "%H%M%S")}, 5),
        ({"when": stamps(3600, "%y-%m-%d %H:%M")}, 3600),
        ({"when": stamps(3600, "%d/%m/%Y %H:%M")}, 3600),
        ({"when": pandas.to_timedelta(30 * K, "s")}, 30),
        ({"a": 2 * K, "b": K / 2}, "a and b could each be the clock"),
        ({"": K, "Uhr": K // 2 * 3}, "uneven step"),
    ],
)
def test_the_clock_is_the_right_column_in_the_right_unit(tmp_path, others, dt):
    text = pandas.DataFrame(others | {"flow": np.cos(K), "Temp °C": np.sin(K)}).to_csv(index=False)
    if isinstance(dt, str):
        with pytest.raises(ValueError, match=dt):
            read(tmp_path, text)
    else:
        log = read(tmp_path, text)
        assert_allclose([log.dt, len(log.y)], [dt, 120], rtol=1e-5)


@pytest.mark.parametrize("spelling", ["{},{},{},", "7,{},{},{}"])
def test_headings_that_are_one_short_of_the_rows(tmp_path, spelling):
    log = read(tmp_path, with_rows(spelling.format))
    assert_allclose(np.c_[log.u, log.y], np.array(ROWS)[:, 1:])
