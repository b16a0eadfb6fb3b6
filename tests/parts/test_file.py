"""A fault in a part file gets one message that names its entry, and a habit changes nothing."""

from pathlib import Path

import pytest
import trimesh

from engiopt_flow.parts.file import read_part

CLEAN = """
size = [60, 30]
thickness = 4
element = 1
volfrac = 0.3
material = { modulus = 3000 }

[[support]]
at = [0, 15]
size = [0, 30]
holds = "xy"

[[load]]
at = [60, 15]
force = [0, -100]
"""
TWO_THAT_CANCEL = "".join(
    f"[[load]]\nat = [30, 30]\nforce = [{force}, 0]\ncase = 'side'\n" for force in (5, -5)
)
RANGE = "[parameters]\n{} = [10, 20]\n"


def changed(old, new):
    assert old in CLEAN
    return CLEAN.replace(old, new)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (changed("size = [0, 30]", ""), "[[support]] entries leave the part free to rotate"),
        (changed('"xy"', '"x"'), "free to slide along y"),
        (CLEAN + "[[void]]\nat = [30, 15]\nsize = [4, 30]", "space that holds [[load]] 1 free"),
        (changed("[60, 15]", "[70, 15]"), "[[load]] 1 holds no node"),
        (changed("[60, 15]", "[30.5, 15.5]\nradius = 0.2"), "[[load]] 1 holds no node"),
        (CLEAN + "[[keep]]\nat = [99, 15]\nradius = 3", "[[keep]] 1 holds no element"),
        (CLEAN + "[[void]]\nat = [30.5, 25]\nsize = [0.1, 10]", "as thick as an element"),
        (CLEAN + "[[keep]]\nat = [30, 31]\nsize = [60, 3.2]", "as thick as an element"),
        (CLEAN + TWO_THAT_CANCEL, "the case side add up to no force"),
        (CLEAN + "[[void]]\nat = [60, 15]\nradius = 5", "[[load]] 1 lies wholly in a void"),
        (changed("[60, 15]", "[0, 15]"), "[[load]] 1 acts only on a support"),
        (changed("-100", "0"), "[[load]] 1 has no force"),
        (changed("-100", "nan"), "[[load]] 1: force must be from"),
        (changed("-100", '"100 N"'), "[[load]] 1: force must be a plain number"),
        (changed("[0, -100]", "[0, 0, -100]"), "[[load]] 1: force needs 2 numbers"),
        (CLEAN + "[[keep]]\nat = [30, 15]\nradius = 15", "[[keep]] regions alone take 0.398"),
        ("min_member = 1.5" + CLEAN, "min_member is 1.5, under two elements"),
        (CLEAN + '[[void]]\nstl = "open.stl"', "[[void]] 1: open.stl is an open mesh"),
        ('domain = "absent.stl"' + CLEAN, "domain: There is no file"),
        ('domain = "part.toml"' + CLEAN, "domain: part.toml"),
        (changed("holds", "hold"), "[[support]] 1: Unknown key 'hold'. Did you mean 'holds'?"),
        (changed("volfrac", "volfrak"), "Did you mean 'volfrac'?"),
        (changed("[[load]]", "[[loads]]"), "Did you mean 'load'?"),
        (changed("modulus", "modulos"), "material: Unknown key 'modulos'"),
        (CLEAN + "min_member = 4", "Move it above the first"),
        (changed("element = 1", "element = 0.001"), "past the limit of 320,000. Raise element"),
        (changed("element = 1", "min_member = 0.01"), "Raise min_member"),
        (changed("0.3", "30"), "volfrac must be from 0.001 to 1"),
        (changed("3000", "3e9"), "modulus must be from 1e-06 to 1e+07 MPa"),
        (changed("thickness = 4", ""), "thickness is missing"),
        (changed("force", "radius = 2\nsize = [1, 1]\nforce"), "[[load]] 1: A region is"),
        (CLEAN + RANGE.format("height"), "height is not used"),
        (CLEAN + RANGE.format("seed"), "seed is the name of a flag"),
        (changed("[60, 30]", '["long", 30]') + RANGE.format("long"), "size sets the grid"),
    ],
)
def test_a_fault_is_named_before_any_work(engiopt, monkeypatch, text, words):
    box = trimesh.creation.box((5, 5, 5))
    trimesh.Trimesh(box.vertices, box.faces[1:]).export("open.stl")
    Path("part.toml").write_text(text)
    monkeypatch.setattr("engiopt_flow.physics.solvers.jobs.run", None)
    status, out, error = engiopt("design", "--problem", "part.toml", "--out", "parts/a.stl")
    assert (status, out, len(error.splitlines()), words in error) == (2, "", 1, True), error
    assert not Path("parts").exists()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("design --width 200", "Remove --width"),
        ("design --mirror", "Remove --mirror"),
        ("design --shape 30x60", "set element"),
        ("run", "Add [parameters]"),
    ],
)
def test_what_does_not_apply_to_a_part_is_refused(engiopt, arguments, words):
    Path("part.toml").write_text(CLEAN)
    status, _, error = engiopt(*arguments.split(), "--problem", "part.toml")
    assert (status, words in error) == (2, True), error


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.upper(),
        CLEAN.replace("[[", "[").replace("]]", "]"),
        changed('"xy"', '["Y", "x"]').replace("= 4", '= "4.0"'),
        changed("material = { modulus = 3000 }", "[Material]\nModulus = 3e3  # PLA"),
    ],
)
def test_a_file_reads_the_same_however_it_was_written(text):
    Path("part.toml").write_text(CLEAN)
    clean = read_part(Path("part.toml"))
    Path("part.toml").write_bytes(text.encode())
    assert read_part(Path("part.toml")) == clean
