import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxctrl.files.logs import read_log

ROWS = [(0.5 * k, 1200.25 + 100 * (k % 3), -0.125 * k * (-1) ** k) for k in range(12)]
HEADER = "Time,Flow (L/min),Temp °C"
CLEAN = "\n".join([HEADER, *(",".join(map(str, row)) for row in ROWS)]) + "\n"


def read(tmp_path, text, encoding="utf-8", columns=("flow", "Temp °C")):
    (tmp_path / "log.txt").write_bytes(text.encode(encoding))
    return read_log(tmp_path / "log.txt", columns[:1], columns[1])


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
            CLEAN.replace("2.0,1300.25,-0.5\n", ""),
            "gap at line 6: column Time goes from 1.5 to 2.5",
        ),
        (
            CLEAN.replace("2.0,1300.25,-0.5\n", "2.0,1300.25,-0.5\n" * 2),
            "repeated or misplaced row at line 7",
        ),
        (
            CLEAN.replace("2.0,1300.25", "2.0,"),
            r"missing value on line 6, in column Flow \(L/min\)",
        ),
        (
            CLEAN.replace("0.0,1200.25,-0.0", "0.0,off,#DIV/0!"),
            "'off', which is no number, on line 2",
        ),
        (CLEAN + "Total,15603,-0.75", "Line 14 has no time in column Time: 'Total'"),
        (CLEAN.replace("2.0,1300.25", "2.0,1300,25"), "Line 6 has 4 fields"),
        (
            with_rows(lambda t, u, y: f'{t},"{u:,.0f}",{y}'),
            "decimal comma or a thousands separator",
        ),
        (CLEAN.replace("Flow", "Flux"), "no column 'flow'"),
        (HEADER, "no rows"),
    ],
)
def test_bad_files_name_the_line_or_the_column(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text)
